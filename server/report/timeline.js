function initializeTimeline(card) {
  const timeline = JSON.parse(card.querySelector("script").textContent);
  const canvas = card.querySelector("canvas");
  const slider = card.querySelector("input");
  const [zoomIn, zoomOut] = card.querySelectorAll("button");
  const left = 70;
  const axisHeight = 36;
  const isLoss = (style) => style === timeline.styles.at(-1);
  let duration = timeline.window[1] - timeline.window[0];
  let visibleLanes, laneHeight, scale;

  function drawSpan(context, [styleIndex, start, length], y) {
    const style = timeline.styles[styleIndex];
    const x = scale(start);
    const size = clamp(laneHeight * 0.35, 2, 4.5);
    context.fillStyle = style.color;
    if (style.height) context.fillRect(x, y - (laneHeight * style.height) / 2, Math.max(1, scale(start + length) - x), laneHeight * style.height);
    else if (isLoss(style)) drawCross(context, [x, y], size * 0.8, style.color, 1.6);
    else fillPolygon(context, listDiamondCorners([x, y], size), style.color);
  }

  function drawTimeline() {
    const start = slider.value * (timeline.end - duration);
    const end = start + duration;
    const width = canvas.clientWidth;
    visibleLanes = timeline.lanes
      .map(({ name, spans }) => ({ name, spans: spans.filter(([, time, length]) => time <= end && time + length >= start) }))
      .filter(({ spans }) => spans.length);
    laneHeight = clamp(620 / visibleLanes.length, 2, 22);
    const bottom = Math.ceil(laneHeight * Math.max(1, visibleLanes.length));
    const context = resetCanvas(canvas, bottom + axisHeight);
    scale = createScale([start, end], left, width - 12, { padding: 0, spacing: 80 });
    Object.assign(context, { fillStyle: AXIS_COLOR, textAlign: "center", textBaseline: "middle" });
    for (const [time, label] of scale.ticks) context.fillText(label, scale(time), bottom + 12);
    context.fillText("Simulated time (s)", (left + width) / 2, bottom + 29);
    context.textAlign = "right";
    visibleLanes.forEach(({ name }, index) => {
      if (index % Math.ceil(11 / laneHeight) === 0) context.fillText(name, left - 8, (index + 0.5) * laneHeight, left - 8);
    });
    strokePath(context, [[left, bottom + 1], [width - 12, bottom + 1]], "#aab3bd", 1);
    context.beginPath();
    context.rect(left, 0, width - left - 6, bottom);
    context.clip();
    const roundEnds = timeline.roundEnds.filter((time) => time >= start && time <= end);
    if (roundEnds.length < width / 25) for (const time of roundEnds) strokePath(context, [[scale(time), 0], [scale(time), bottom]], "#c5ccd4", 1);
    // Transfers are the shortest bars, so they are drawn over training, and markers over both.
    const getLayer = ([styleIndex]) => timeline.styles[styleIndex].height || 1;
    visibleLanes.forEach(({ spans }, index) => {
      for (const span of spans.toSorted((first, second) => getLayer(first) - getLayer(second))) drawSpan(context, span, (index + 0.5) * laneHeight);
    });
    slider.disabled = duration >= timeline.end;
  }

  function zoomTimeline(factor) {
    const start = slider.value * (timeline.end - duration);
    const center = start + duration / 2;
    duration = clamp(duration / factor, 0.01, timeline.end);
    slider.value = start && duration < timeline.end ? (center - duration / 2) / (timeline.end - duration) : 0;
    drawTimeline();
  }

  canvas.onpointerdown = canvas.onpointermove = (event) => {
    const lane = visibleLanes[Math.floor(event.offsetY / laneHeight)];
    if (!lane) return hideTooltip();
    const lines = lane.spans
      .filter(([, start, length]) => scale(start) - 3 <= event.offsetX && event.offsetX <= scale(start + length) + 3)
      .map(([styleIndex, start, length, detailIndex]) => {
        const time = `${length ? `${formatNumber(length)} s from` : "at"} ${formatNumber(start)} s`;
        return `${timeline.styles[styleIndex].label} ${time}${timeline.details[detailIndex] && `: ${timeline.details[detailIndex]}`}`;
      });
    showTooltip(event, [lane.name, ...lines.slice(0, 6)]);
  };
  canvas.onpointerleave = hideTooltip;
  slider.oninput = drawTimeline;
  zoomIn.onclick = () => zoomTimeline(2);
  zoomOut.onclick = () => zoomTimeline(0.5);
  for (const style of timeline.styles) {
    const symbol = style.height > 0.5 ? "■" : style.height ? "━" : isLoss(style) ? "✕" : "◆";
    appendLegendEntry(card.querySelector(".legend"), symbol, style.color, style.label);
  }
  slider.value = timeline.window[0] && timeline.window[0] / (timeline.end - duration);
  addEventListener("resize", drawTimeline);
  drawTimeline();
}

document.querySelectorAll(".timeline").forEach(initializeTimeline);
