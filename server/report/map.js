const MAPS = JSON.parse(getElement("maps").textContent);
const CLUSTER_COLORS = ["#0072B2", "#882255", "#009E73", "#8A5CC2", "#56B4E9", "#8C6D31", "#CC79A7", "#5B8C00"];
const LOST_COLOR = "#d1242f";
const HANDOVER_COLOR = "#e68a00";
const [IDLE, DELIVERED, PENDING] = [0, 1, 2];
const MARGIN = 24;
// `level` is a site's distance from the top of a road's side view, as a fraction of the height.
const TIERS = {
  rsu: { label: "RSU", symbol: "■", color: "#35506b", shape: [[-5, -5], [5, -5], [5, 5], [-5, 5]], level: 0.52 },
  uav: { label: "UAV", symbol: "▲", color: "#0b7f86", shape: [[0, -8], [7, 5], [-7, 5]], level: 0.28 },
  hap: { label: "HAP", symbol: "◆", color: "#5a3d99", shape: [[0, -9], [8, 0], [0, 9], [-8, 0]], level: 0.07, isRoot: true },
  cloud: { label: "Cloud", symbol: "⬢", color: "#5a3d99", shape: [[0, -9], [8, -4], [8, 4], [0, 9], [-8, 4], [-8, -4]], level: 0.07, isRoot: true },
};
const mapCanvas = getElement("map");
let map, view, playTimer;
let tooltipTargets = [];

function openMap() {
  map = MAPS[getElement("map-choice").selectedIndex];
  const traffic = map.frames.flatMap((frame) => frame.vehicles.map(([, x, y]) => [x, y]));
  const streetEnds = map.streets.flatMap((street) => [street.slice(0, 2), street.slice(2)]);
  const sitePoints = [...map.sites.map(([, , x, y]) => [x, y]), ...Object.values(map.paths).flat()];
  const points = [...traffic, ...streetEnds, ...sitePoints].concat(traffic.length ? [] : [[0, 0]]);
  const xRange = computeExtent(points.map(([x]) => x));
  const yRange = computeExtent(points.map(([, y]) => y));
  view = {
    traffic,
    xRange,
    yRange,
    laneRange: computeExtent(traffic.map(([, y]) => y)),
    isSideView: (yRange[1] - yRange[0]) * 12 < xRange[1] - xRange[0],
    hasClusters: map.frames.some((frame) => frame.vehicles.some((vehicle, index) => vehicle[3] !== index)),
    zoom: 1,
    x: (xRange[0] + xRange[1]) / 2,
    y: (yRange[0] + yRange[1]) / 2,
  };
  getElement("frame").max = map.frames.length - 1;
  // A trace may start with an empty road.
  const peakCount = Math.max(...map.frames.map((frame) => frame.vehicles.length));
  getElement("frame").value = map.frames.findIndex((frame) => frame.vehicles.length >= peakCount / 2);
  const scaleNote = view.isSideView ? "The road's width and the sites' heights are not to scale. " : "";
  getElement("caption").textContent = `${scaleNote}Zoom in, and drag to move. ${map.note}`;
  drawMapLegend();
  drawMap();
}

function drawMapLegend() {
  const [vehicleColor] = CLUSTER_COLORS;
  const hasTier = (tier) => map.sites.some((site) => site[1] === tier);
  const entries = [
    ["●", vehicleColor, view.hasClusters ? "vehicle, in its cluster's color" : "vehicle"],
    view.hasClusters && ["◉", vehicleColor, "head"],
    ["○", AXIS_COLOR, "no update"],
    ["✕", LOST_COLOR, "update lost"],
    ["―", AXIS_COLOR, "link"],
    ["- -", LOST_COLOR, "lost transfer"],
    map.frames.some((frame) => frame.handovers.length) && ["┈◇―", HANDOVER_COLOR, "handover, from the dotted link"],
    ...Object.entries(TIERS).map(([tier, { symbol, color, label }]) => hasTier(tier) && [symbol, color, label]),
  ];
  getElement("map-legend").replaceChildren();
  for (const entry of entries.filter(Boolean)) appendLegendEntry(getElement("map-legend"), ...entry);
}

function drawCircle(context, [x, y], radius, fillStyle, strokeStyle, lineWidth = 1) {
  context.beginPath();
  context.arc(x, y, radius, 0, 2 * Math.PI);
  Object.assign(context, { fillStyle, strokeStyle, lineWidth });
  context.setLineDash([]);
  context.fill();
  context.stroke();
}

// Clear the canvas, and return what the drawing functions share: the frame, and its nodes in pixels.
function layOutFrame(frameIndex) {
  const { xRange, yRange, laneRange, isSideView, zoom } = view;
  const frame = map.frames[frameIndex];
  const width = mapCanvas.clientWidth;
  const xSpan = xRange[1] - xRange[0] || 1;
  const ySpan = yRange[1] - yRange[0] || 1;
  const height = Math.round(isSideView ? 380 : clamp((width * ySpan) / xSpan, 320, 720));
  const roadTop = height * 0.68;
  const roadHeight = height * 0.22;
  view.pixelsPerMeter = zoom * Math.min((width - 2 * MARGIN) / xSpan, isSideView ? Infinity : (height - 2 * MARGIN) / ySpan);
  const getLaneFraction = (y) => (laneRange[1] > laneRange[0] ? (y - laneRange[0]) / (laneRange[1] - laneRange[0]) : 0.5);
  const toPixels = (x, y) => [
    width / 2 + (x - view.x) * view.pixelsPerMeter,
    isSideView ? roadTop + roadHeight * (0.85 - 0.7 * getLaneFraction(y)) : height / 2 - (y - view.y) * view.pixelsPerMeter,
  ];
  const sites = map.sites.map(([, tier, x, y], index) => {
    const pixels = toPixels(...(map.paths[index]?.[frameIndex] ?? [x, y]));
    return isSideView ? [pixels[0], height * TIERS[tier].level] : pixels;
  });
  // The root is the last site. It is drawn aside if it would cover another, as at a grid's central junction.
  const root = TIERS[map.sites.at(-1)?.[1]]?.isRoot && sites.at(-1);
  if (root && sites.some((site) => site !== root && Math.hypot(site[0] - root[0], site[1] - root[1]) < 12)) {
    sites[sites.length - 1] = [root[0] + 45, root[1] - 60];
  }
  const vehicles = frame.vehicles.map(([, x, y]) => toPixels(x, y));
  const visibleCount = vehicles.filter(([x, y]) => x > 0 && x < width && y > 0 && y < height).length;
  return {
    context: resetCanvas(mapCanvas, height),
    frame, width, height, roadTop, roadHeight, toPixels, sites, vehicles,
    markSize: clamp(Math.sqrt((width * (isSideView ? roadHeight : height / 4)) / (visibleCount + 1)) / 6, 1.5, 4),
    getPixels: (node) => (node < 0 ? sites[-1 - node] : vehicles[node]),
    getName: (node) => (node < 0 ? map.sites[-1 - node][0] : map.names[frame.vehicles[node][0]]),
    getColor: (node) => {
      if (node < 0) return TIERS[map.sites[-1 - node][1]].color;
      const [headName] = frame.vehicles[frame.vehicles[node][3]];
      return CLUSTER_COLORS[view.hasClusters ? headName % CLUSTER_COLORS.length : 0];
    },
  };
}

function drawBackground({ context, width, roadTop, roadHeight, toPixels, sites }) {
  const { isSideView, pixelsPerMeter } = view;
  context.fillStyle = isSideView ? "#eef0f3" : "#dfe3e8";
  if (isSideView) context.fillRect(0, roadTop, width, roadHeight);
  else if (!map.streets.length) for (const point of view.traffic) context.fillRect(...toPixels(...point).map((pixel) => pixel - 1.5), 3, 3);
  else for (const [x1, y1, x2, y2] of map.streets) strokePath(context, [toPixels(x1, y1), toPixels(x2, y2)], "#e6e9ed", Math.max(6, 14 * pixelsPerMeter));
  map.sites.forEach(([, tier, , , radius], index) => {
    const [x, y] = sites[index];
    const { color, isRoot } = TIERS[tier];
    if (isRoot) return;
    if (isSideView) return fillPolygon(context, [[x, y], [x - radius * pixelsPerMeter, roadTop], [x + radius * pixelsPerMeter, roadTop]], `${color}12`);
    drawCircle(context, [x, y], radius * pixelsPerMeter, `${color}08`, `${color}38`);
    if (map.paths[index]) strokePath(context, map.paths[index].map((point) => toPixels(...point)), `${color}70`, 1, [2, 3]);
  });
}

function drawLinks({ context, frame, markSize, getPixels, getColor }) {
  for (const [child, parent, state] of frame.links) {
    const ends = [getPixels(child), getPixels(parent)];
    // Seen from above, links between sites cross the whole map, and would hide the vehicles' links.
    const opacity = child < 0 && !view.isSideView ? "30" : parent >= 0 ? "80" : "b0";
    if (state > PENDING) strokePath(context, ends, LOST_COLOR, 1.3, [4, 3]);
    else strokePath(context, ends, getColor(parent) + opacity, child < 0 && view.isSideView ? markSize / 2 : 1);
  }
  for (const [child, previousParent, parent] of frame.handovers) {
    strokePath(context, [getPixels(child), getPixels(previousParent)], HANDOVER_COLOR, 2, [2, 3]);
    strokePath(context, [getPixels(child), getPixels(parent)], HANDOVER_COLOR, 2);
    strokePath(context, listDiamondCorners(getPixels(child), markSize * 2.4), HANDOVER_COLOR, 1.5);
  }
}

function drawVehicles({ context, frame, vehicles, markSize, getName, getColor }) {
  const heads = new Set(frame.vehicles.filter((vehicle, index) => vehicle[3] !== index).map((vehicle) => vehicle[3]));
  const handovers = Map.groupBy(frame.handovers, ([child]) => child);
  frame.vehicles.forEach(([, , , head, state], index) => {
    const color = state === IDLE && !view.hasClusters ? "#9aa4b0" : getColor(index);
    if (heads.has(index)) drawCircle(context, vehicles[index], markSize * 1.8, "white", color, markSize / 2.5);
    if (state <= PENDING) drawCircle(context, vehicles[index], markSize * (state === IDLE ? 0.6 : 1), state === IDLE ? "white" : color, color);
    const role = heads.has(index) ? "Cluster head" : head !== index && `In the cluster of ${getName(head)}`;
    const moves = (handovers.get(index) ?? []).map(([, previousParent, parent]) => `Handover from ${getName(previousParent)} to ${getName(parent)}`);
    tooltipTargets.push({ pixels: vehicles[index], lines: [getName(index), role, map.states[state], ...moves].filter(Boolean) });
  });
  frame.vehicles.forEach(([, , , , state], index) => {
    if (state > PENDING) drawCross(context, vehicles[index], markSize * 1.2, LOST_COLOR, markSize / 2.5);
  });
}

function drawSites({ context, frame, width, sites }) {
  const childLinks = Map.groupBy(frame.links, ([, parent]) => parent);
  map.sites.forEach(([name, tier, , , radius], index) => {
    const [x, y] = sites[index];
    const { label, color, shape, isRoot } = TIERS[tier];
    const size = sites.length / view.zoom > 60 && !isRoot ? 0.55 : 1;
    fillPolygon(context, shape.map(([dx, dy]) => [x + dx * size, y + dy * size]), color);
    if (isRoot || sites.length * 45 < width * view.zoom) {
      Object.assign(context, { strokeStyle: "#ffffffd0", lineWidth: 3, lineJoin: "round" });
      context.setLineDash([]);
      context.strokeText(name, x + 9, y - 5);
      context.fillText(name, x + 9, y - 5);
    }
    const kind = tier === "cloud" ? label : `${label}, radius ${formatNumber(radius)} m`;
    tooltipTargets.push({ pixels: sites[index], lines: [name, kind, `Children shown: ${childLinks.get(-1 - index)?.length ?? 0}`] });
  });
}

function drawScaleBar({ context, height }) {
  const meters = roundStep(70 / view.pixelsPerMeter);
  const right = 8 + meters * view.pixelsPerMeter;
  strokePath(context, [[8, height - 14], [8, height - 9], [right, height - 9], [right, height - 14]], AXIS_COLOR, 1);
  context.fillStyle = AXIS_COLOR;
  context.fillText(`${formatNumber(meters)} m`, right + 6, height - 8);
}

function drawMap() {
  const layout = layOutFrame(+getElement("frame").value);
  tooltipTargets = [];
  for (const drawLayer of [drawBackground, drawLinks, drawVehicles, drawSites, drawScaleBar]) drawLayer(layout);
  Object.assign(mapCanvas.style, { touchAction: view.zoom > 1 && !view.isSideView ? "none" : "pan-y", cursor: view.zoom > 1 ? "grab" : "" });
  const { round, start, end, delivered, ended, handoverCount } = layout.frame;
  const period = `${round ? `Round ${round}, ` : ""}${formatNumber(start)} to ${formatNumber(end)} s`;
  const handovers = handoverCount ? `, ${handoverCount} handover${handoverCount > 1 ? "s" : ""}` : "";
  getElement("status").textContent = `${period}: ${delivered} of ${ended} updates delivered${handovers}`;
}

function moveView(zoomFactor, rightPixels = 0, downPixels = 0) {
  view.zoom = clamp(view.zoom * zoomFactor, 1, 1024);
  const clampCenter = (value, [low, high]) => clamp(value, low + (high - low) / view.zoom / 2, high - (high - low) / view.zoom / 2);
  view.x = clampCenter(view.x - rightPixels / view.pixelsPerMeter, view.xRange);
  view.y = clampCenter(view.y + downPixels / view.pixelsPerMeter, view.yRange);
  drawMap();
}

function advanceFrame() {
  getElement("frame").value = (+getElement("frame").value + 1) % map.frames.length;
  drawMap();
}

getElement("play").onclick = () => {
  playTimer = playTimer ? clearInterval(playTimer) : setInterval(advanceFrame, 600);
  getElement("play").textContent = playTimer ? "Pause" : "Play";
};
mapCanvas.onpointerdown = mapCanvas.onpointermove = (event) => {
  const [x, y] = [event.offsetX, event.offsetY];
  if (event.buttons && event.type === "pointermove" && view.pointer) moveView(1, x - view.pointer[0], y - view.pointer[1]);
  view.pointer = [x, y];
  const getDistance = ({ pixels }) => Math.hypot(pixels[0] - x, pixels[1] - y);
  const target = findMinimum(tooltipTargets, getDistance);
  if (target && getDistance(target) < 16) showTooltip(event, target.lines);
  else hideTooltip();
};
mapCanvas.onpointerleave = (event) => event.pointerType === "mouse" && hideTooltip();
getElement("zoom-in").onclick = () => moveView(2);
getElement("zoom-out").onclick = () => moveView(0.5);
getElement("frame").oninput = drawMap;
getElement("map-choice").onchange = openMap;
addEventListener("resize", drawMap);
openMap();
