"use strict";
// Users' text reaches the page only through textContent and the canvas.
const AXIS_COLOR = "#5b6775";
const GRID_COLOR = "#e8ebef";
const getElement = (id) => document.getElementById(id);
const formatNumber = (value) => value.toLocaleString("en", { maximumSignificantDigits: 4 });
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const computeExtent = (values) =>
  values.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);
const findMinimum = (items, getCost) =>
  items.reduce((best, item) => (getCost(item) < getCost(best) ? item : best), items[0]);

function appendElement(parent, tag, attributes = {}, text = "") {
  const isSvg = tag === "svg" || parent instanceof SVGElement;
  const element = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.textContent = text;
  return parent.appendChild(element);
}

function appendLegendEntry(legend, symbol, color, label) {
  const entry = appendElement(legend, "span");
  appendElement(entry, "b", { style: `color: ${color}` }, symbol);
  entry.append(` ${label}`);
}

function showTooltip(event, lines) {
  const tooltip = getElement("tooltip");
  tooltip.hidden = false;
  tooltip.textContent = lines.join("\n");
  tooltip.style.left = "0"; // so that its width is measured without wrapping
  tooltip.style.left = `${clamp(event.clientX + 14, 4, innerWidth - tooltip.offsetWidth - 20)}px`;
  tooltip.style.top = `${Math.max(4, event.clientY - tooltip.offsetHeight - 10)}px`;
}

function hideTooltip() {
  getElement("tooltip").hidden = true;
}
addEventListener("scroll", hideTooltip);

// Return 1, 2 or 5 times a power of ten, close to `roughStep`.
function roundStep(roughStep) {
  const power = 10 ** Math.floor(Math.log10(roughStep));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= roughStep * 0.8);
}

// Return a function from values to pixels. Its `ticks` are [value, label] pairs about `spacing` pixels apart.
function createScale(values, firstPixel, lastPixel, { isLog = false, spacing = 70, isInteger = false, padding = 0.04 } = {}) {
  let [low, high] = values.length ? computeExtent(isLog ? values.map(Math.log10) : values) : [0, 1];
  const margin = high > low ? (high - low) * padding : Math.abs(low) * 0.05 || 1;
  [low, high] = isLog ? [Math.floor(low), Math.floor(high) + 1] : [low - margin, high + margin];
  const length = lastPixel - firstPixel;
  const step = Math.max(isLog || isInteger ? 1 : 0, roundStep(((high - low) * spacing) / Math.abs(length)));
  const scale = (value) => firstPixel + (((isLog ? Math.log10(value) : value) - low) / (high - low)) * length;
  const firstTick = Math.ceil(low / step);
  scale.ticks = Array.from({ length: Math.min(40, Math.floor(high / step) - firstTick + 1) }, (_, index) => {
    const value = isLog ? 10 ** ((firstTick + index) * step) : (firstTick + index) * step + 0;
    const magnitude = isLog ? value : Math.max(Math.abs(low), Math.abs(high));
    const notation = value && magnitude < 1e-4 ? "scientific" : magnitude >= 1e4 ? "compact" : "standard";
    return [value, value.toLocaleString("en", { notation, maximumSignificantDigits: 6 })];
  });
  return scale;
}

// Clear `canvas`, set its height in CSS pixels, and return its context in those units.
function resetCanvas(canvas, height) {
  Object.assign(canvas, { width: canvas.clientWidth * devicePixelRatio, height: height * devicePixelRatio });
  canvas.style.height = `${height}px`;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = "11px system-ui, sans-serif";
  return context;
}

function tracePath(context, points) {
  context.beginPath();
  for (const point of points) context.lineTo(...point);
}

function strokePath(context, points, color, width, dashes = []) {
  tracePath(context, points);
  Object.assign(context, { strokeStyle: color, lineWidth: width });
  context.setLineDash(dashes);
  context.stroke();
}

function fillPolygon(context, points, color) {
  tracePath(context, points);
  context.fillStyle = color;
  context.fill();
}

function drawCross(context, [x, y], size, color, width) {
  for (const offset of [-size, size]) strokePath(context, [[x - size, y - offset], [x + size, y + offset]], color, width);
}

const listDiamondCorners = ([x, y], size) => [[x, y - size], [x + size, y], [x, y + size], [x - size, y], [x, y - size]];
