const SERIES_COLORS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#777777"];
const SERIES_DASHES = ["", "6 3", "7 3 2 3", "2 3", "9 2 2 2 2 2"];
const ERROR_BAR_COUNT = 6;

const formatEstimate = ([, mean, , high]) =>
  formatNumber(mean) + (high > mean ? ` ± ${formatNumber(+(high - mean).toPrecision(2))}` : "");
const listAxisValues = (chart, allSeries) =>
  allSeries.flatMap((series) => series.points.flatMap((point) => point.slice(1)))
    .filter((value) => !chart.is_log_scale || value > 0).concat(chart.includes_zero ? [0] : []);

// Overlapping bands would hide the curves, so three or more intervals are drawn as staggered error bars.
function drawIntervals(svg, allSeries, xScale, yScale) {
  const estimated = allSeries.filter((series) => series.points.some((point) => point.length > 2));
  estimated.forEach((series, seriesIndex) => {
    const points = series.points.filter((point) => point.length > 2);
    const color = series.style.stroke;
    if (estimated.length <= 2) {
      const edges = [...points.map(([x, , low]) => [x, low]), ...points.toReversed().map(([x, , , high]) => [x, high])];
      appendElement(svg, "polygon", { points: edges.map(([x, y]) => [xScale(x), yScale(y)]).join(" "), fill: color, opacity: 0.13 });
      return;
    }
    const stride = Math.max(1, Math.floor(points.length / ERROR_BAR_COUNT));
    const offset = Math.floor((stride * seriesIndex) / estimated.length);
    const bars = points.filter((_, index) => index % stride === offset)
      .map(([x, , low, high]) => `M${xScale(x) - 2} ${yScale(low)}h4h-2V${yScale(high)}h-2h4`);
    appendElement(svg, "path", { d: bars.join(""), stroke: color, fill: "none", opacity: 0.6 });
  });
}

// Draw a line chart, and return its height.
function drawLines(svg, chart, allSeries, width) {
  const left = 58;
  const bottom = 214;
  const xValues = allSeries.flatMap((series) => series.points.map((point) => point[0]));
  const xScale = createScale(xValues, left, width - 14, { isInteger: xValues.every(Number.isInteger) });
  const yValues = listAxisValues(chart, allSeries);
  const yScale = createScale(yValues, bottom, 6, { spacing: 34, isInteger: yValues.every(Number.isInteger) });
  for (const [value, label] of yScale.ticks) {
    appendElement(svg, "path", { d: `M${left} ${yScale(value)}H${width}`, stroke: GRID_COLOR });
    appendElement(svg, "text", { x: left - 6, y: yScale(value) + 4, "text-anchor": "end" }, label);
  }
  for (const [value, label] of xScale.ticks) appendElement(svg, "text", { x: xScale(value), y: bottom + 16, "text-anchor": "middle" }, label);
  appendElement(svg, "path", { d: `M${left} ${bottom}H${width}`, stroke: "#aab3bd" });
  appendElement(svg, "text", { x: (left + width) / 2, y: bottom + 34, "text-anchor": "middle" }, chart.xlabel);
  appendElement(svg, "text", { transform: `translate(11 ${bottom / 2})rotate(-90)`, "text-anchor": "middle" }, chart.ylabel);
  drawIntervals(svg, allSeries, xScale, yScale);
  for (const { points, style } of allSeries.toReversed()) {
    const pixels = points.map(([x, y]) => [xScale(x), yScale(y)]);
    appendElement(svg, "polyline", { points: pixels.join(" "), fill: "none", "stroke-linejoin": "round", ...style });
    if (points.length <= 12) for (const [cx, cy] of pixels) appendElement(svg, "circle", { cx, cy, r: 2.5, fill: style.stroke });
  }
  const cursor = appendElement(svg, "path", { stroke: AXIS_COLOR });
  svg.onpointermove = (event) => {
    const pointerX = event.clientX - svg.getBoundingClientRect().left;
    const getDistance = (point) => Math.abs(xScale(point[0]) - pointerX);
    const nearest = allSeries.filter((series) => series.points.length)
      .map((series) => ({ name: series.name || chart.ylabel, point: findMinimum(series.points, getDistance) }));
    if (!nearest.length) return;
    const [x] = findMinimum(nearest.map(({ point }) => point), getDistance);
    cursor.setAttribute("d", `M${xScale(x)} 0V${bottom}`);
    const lines = nearest.slice(0, 16).map(({ name, point }) => `${name}: ${formatEstimate(point)}`);
    showTooltip(event, [`${chart.xlabel}: ${formatNumber(x)}`, ...lines]);
  };
  svg.onpointerleave = () => {
    hideTooltip();
    cursor.removeAttribute("d");
  };
  return bottom + 40;
}

// Draw a dot plot with a row for each category, and return its height.
function drawDots(svg, chart, allSeries, width) {
  const left = 22;
  const gap = Math.min(9, 72 / allSeries.length);
  const rowHeight = 26 + gap * allSeries.length;
  const bottom = rowHeight * chart.categories.length;
  const scale = createScale(listAxisValues(chart, allSeries), left, width - 22, { isLog: chart.is_log_scale, spacing: 60 });
  for (const [value, label] of scale.ticks) {
    appendElement(svg, "path", { d: `M${scale(value)} 0V${bottom}`, stroke: value ? GRID_COLOR : "#8b96a3" });
    appendElement(svg, "text", { x: scale(value), y: bottom + 16, "text-anchor": "middle" }, label);
  }
  appendElement(svg, "text", { x: width / 2, y: bottom + 34, "text-anchor": "middle" }, chart.ylabel + (chart.is_log_scale ? ", log scale" : ""));
  chart.categories.forEach((name, index) => appendElement(svg, "text", { x: 0, y: index * rowHeight + 13, style: "fill: var(--ink)" }, name));
  allSeries.forEach(({ name, points, style: { stroke } }, seriesIndex) => {
    for (const point of points) {
      const [category, value, low, high] = point;
      const y = category * rowHeight + 23 + seriesIndex * gap;
      if (chart.is_log_scale) appendElement(svg, "path", { d: `M${left} ${y}H${scale(value)}`, stroke, "stroke-width": Math.min(5, gap), opacity: 0.2 });
      if (high > low) appendElement(svg, "path", { d: `M${chart.is_log_scale && low <= 0 ? left : scale(low)} ${y}H${scale(high)}`, stroke, "stroke-width": 2 });
      const dot = appendElement(svg, "circle", { cx: scale(value), cy: y, r: 4, fill: stroke, stroke: "transparent", "stroke-width": 8 });
      dot.onpointermove = (event) => showTooltip(event, [chart.categories[category], (name && `${name}: `) + formatEstimate(point)]);
      dot.onpointerleave = hideTooltip;
    }
  });
  return bottom + 40;
}

function initializeChart(card) {
  const chart = JSON.parse(card.querySelector("script").textContent);
  const isDotPlot = chart.categories.length > 0;
  const svg = appendElement(card, "svg", { role: "img", "aria-label": chart.title });
  const legend = appendElement(card, "div", { class: "legend" });
  let width;
  const drawChart = () => {
    svg.replaceChildren();
    width = svg.clientWidth;
    const visibleSeries = chart.series.filter((series) => !series.isHidden);
    svg.style.height = `${(isDotPlot ? drawDots : drawLines)(svg, chart, visibleSeries, width)}px`;
  };
  chart.series.forEach((series, index) => {
    series.style = {
      stroke: SERIES_COLORS[index % SERIES_COLORS.length],
      "stroke-dasharray": isDotPlot ? "" : SERIES_DASHES[index % SERIES_DASHES.length],
      "stroke-width": 2,
    };
    if (chart.series.length === 1 && ["", "global model"].includes(series.name)) return;
    const button = appendElement(legend, "button", { "aria-pressed": true, title: "Show or hide" });
    appendElement(appendElement(button, "svg"), "path", { d: "M0 5H26", ...series.style });
    button.append(series.name);
    button.onclick = () => {
      series.isHidden = !series.isHidden;
      button.setAttribute("aria-pressed", !series.isHidden);
      drawChart();
    };
  });
  drawChart();
  new ResizeObserver(() => svg.clientWidth !== width && requestAnimationFrame(drawChart)).observe(card);
}

document.querySelectorAll(".chart").forEach(initializeChart);
