"use strict";
// Nodes and tensors go by "subgraph:index". Text from the model only ever reaches the page through textContent.
const byId = (id) => document.getElementById(id);
const all = (selector) => [...document.querySelectorAll(selector)];
const data = JSON.parse(byId("data").textContent);
const nodes = new Map(data.nodes.map((node) => [`${node.subgraph}:${node.index}`, node]));
const positions = new Map([...nodes.keys()].map((key, position) => [key, position]));
const tensors = new Map(data.subgraphs.flatMap((graph) => graph.tensors.map((t) => [`${graph.index}:${t.index}`, t])));
const producers = nodesBy((node) => node.outputs.map((index) => `${node.subgraph}:${index}`));
const readers = nodesBy((node) => node.inputs.map((index) => `${node.subgraph}:${index}`));
const members = nodesBy((node) => [node.subgraph]);
const callers = nodesBy((node) => node.calls ?? []);
const ops = nodesBy((node) => [node.op.toLowerCase()]);
const graph = byId("graph");
const FILTERS = ["search", "op", "reason"];
const EXTENDED = 2000000;
const LINKS_SHOWN = 6;
const NAME_SHOWN = 120;

let current = null;
let matches = null; // null while nothing is filtered
let drawing = null;
let boxes = new Map();
let zoom = 1;

function nodesBy(keysOf) {
  const groups = new Map();
  for (const [key, node] of nodes) {
    for (const group of new Set(keysOf(node))) (groups.get(group) ?? groups.set(group, []).get(group)).push(key);
  }
  return groups;
}

const printable = (text) => text.replace(/\p{C}/gu, (char) => `\\u${char.codePointAt(0).toString(16).padStart(4, "0")}`);
const nameOf = (node) => `${node.subgraph ? `${node.subgraph}:` : ""}${node.index} ${node.op}`;

// The details of a node

function add(parent, tag, text = "") {
  const child = parent.appendChild(document.createElement(tag));
  child.textContent = printable(text);
  return child;
}

function addLink(parent, key, text) {
  const link = add(parent, "button", text);
  link.className = "link";
  link.dataset.node = key;
}

function addLinks(parent, word, keys = []) {
  for (const key of keys.slice(0, LINKS_SHOWN)) addLink(parent, key, `${word} ${nameOf(nodes.get(key))}`);
  if (keys.length > LINKS_SHOWN) add(parent, "span", `and ${keys.length - LINKS_SHOWN} more`);
}

function showTensors(panel, heading, node, indexes, word, neighbours) {
  add(panel, "h3", heading);
  for (const index of indexes) {
    const key = `${node.subgraph}:${index}`;
    const tensor = tensors.get(key);
    if (!tensor) continue;
    const notes = [tensor.constant && "constant", tensor.quantization].filter(Boolean);
    const entry = add(panel, "p", [`${tensor.type} [${tensor.shape.join(", ")}]`, ...notes].join(", "));
    const name = tensor.name || `tensor ${index}`; // long ones differ at the end
    add(entry, "code", name.length > NAME_SHOWN ? `...${name.slice(-NAME_SHOWN)}` : name).title = printable(name);
    addLinks(entry, word, neighbours.get(key));
  }
}

function showDetails(node) {
  const panel = byId("details");
  const level = node.min_feature_level === EXTENDED ? "EXTENDED" : node.min_feature_level ?? "none";
  panel.replaceChildren();
  add(panel, "h2", nameOf(node));
  if (node.composite) add(panel, "code", node.composite);
  add(panel, "p", node.backend === null ? "On the CPU" : `On ${node.backend}, in partition ${node.partition}`);
  if (node.note) add(panel, "p", node.note);
  add(panel, "p", `Lowest feature level: ${level}`);
  if (node.multiply_adds) add(panel, "p", `Multiply-adds: ${node.multiply_adds.toLocaleString("en")}`);
  if (node.folded) add(panel, "p", "A folded constant, which counts with its readers");
  if (node.reasons.length) add(panel, "h3", node.backend === null ? "Reasons" : "Passed over by");
  for (const reason of node.reasons) {
    const entry = add(panel, "p");
    add(entry, "b", reason.backend ? `${reason.code} (${reason.backend})` : reason.code);
    add(entry, "span", reason.message);
  }
  if (node.hint) add(panel, "h3", "What to change");
  if (node.hint) add(panel, "p", node.hint);
  if (node.calls?.length || callers.has(node.subgraph)) add(panel, "h3", "Subgraphs");
  for (const index of node.calls ?? []) {
    const text = `Runs subgraph ${index} ${data.subgraphs.find((each) => each.index === index)?.name ?? ""}`;
    if (members.has(index)) addLink(panel, members.get(index)[0], text);
    else add(panel, "p", `${text}, which has no nodes`);
  }
  addLinks(panel, "Called by", callers.get(node.subgraph));
  showTensors(panel, "Inputs", node, node.inputs, "from", producers);
  showTensors(panel, "Outputs", node, node.outputs, "to", readers);
  panel.scrollTop = 0;
}

// The graph. One subgraph is drawn at a time, which keeps a large model quick.

function addShape(parent, tag, attributes) {
  const child = parent.appendChild(document.createElementNS(parent.namespaceURI, tag));
  for (const [name, value] of Object.entries(attributes)) child.setAttribute(name, value);
  return child;
}

function draw(subgraph, wanted) {
  if (drawing === wanted) return;
  const svg = graph.firstElementChild;
  const nodeAt = (index) => nodes.get(`${subgraph}:${index}`);
  [drawing, boxes] = [wanted, new Map()];
  svg.replaceChildren();
  svg.setAttribute("viewBox", `0 0 ${drawing.width} ${drawing.height}`);
  for (const [from, to, d] of drawing.links) {
    const kind = nodeAt(from).partition === nodeAt(to).partition ? "" : "crossing";
    addShape(svg, "path", { d, class: kind, "data-from": `${subgraph}:${from}`, "data-to": `${subgraph}:${to}` });
  }
  for (const [index, label, x, y, width, covers] of drawing.boxes) {
    const [key, node] = [`${subgraph}:${index}`, nodeAt(index)];
    const box = addShape(svg, "g", {
      class: covers ? "node layers" : node.folded ? "node folded" : "node",
      transform: `translate(${x} ${y})`,
      tabindex: -1,
      role: "button",
      "aria-label": covers ? label : printable(nameOf(node)),
      "data-node": key,
    });
    addShape(box, "rect", { x: -width / 2, width, height: data.boxHeight, rx: 5, fill: node.color });
    addShape(box, "text", { y: data.boxHeight / 2 }).textContent = label;
    box.keys = covers?.map((covered) => `${subgraph}:${covered}`) ?? [key];
    boxes.set(key, box);
  }
  byId("subgraph").value = subgraph;
  byId("layers").hidden = !data.drawings[subgraph].brief;
  byId("layers").textContent = drawing === data.drawings[subgraph].brief ? "All layers" : "Fold layers";
  setZoom(zoom);
  dim();
}

const isInBrief = (node) =>
  data.drawings[node.subgraph].brief?.boxes.some((box) => box[0] === node.index && !box[5]) ?? false;

function reveal() {
  if (!current) return;
  const [box, view] = [boxes.get(current), graph].map((element) => element.getBoundingClientRect());
  graph.scrollLeft += box.left + box.width / 2 - view.left - graph.clientWidth / 2;
  graph.scrollTop += box.top + box.height / 2 - view.top - graph.clientHeight / 2;
}

function select(key, { scroll = true, focus = false } = {}) {
  const node = nodes.get(key);
  const { full, brief } = data.drawings[node.subgraph];
  const before = drawing;
  current = key;
  draw(node.subgraph, drawing !== full && isInBrief(node) ? brief : full);
  for (const element of all(".current")) element.classList.remove("current");
  for (const element of all(`svg [data-node="${key}"], [data-from="${key}"], [data-to="${key}"]`)) {
    element.classList.add("current");
  }
  // The graph is one stop for Tab, and the arrow keys move within it.
  for (const box of all('.node[tabindex="0"]')) box.tabIndex = -1;
  boxes.get(key).tabIndex = 0;
  showDetails(node);
  showStatus();
  if (scroll || drawing !== before) reveal();
  if (focus) boxes.get(key).focus({ preventScroll: true });
}

function toggleLayers() {
  const { subgraph } = nodes.get(current);
  const { full, brief } = data.drawings[subgraph];
  draw(subgraph, drawing === full ? brief : full);
  const isDrawn = (key) => boxes.get(key)?.keys.length === 1 && positions.get(key) <= positions.get(current);
  select(members.get(subgraph).findLast(isDrawn) ?? [...boxes.keys()][0]);
}

function moveFocus(direction) {
  const keys = [...boxes.keys()].filter((key) => boxes.get(key).keys.length === 1);
  select(keys[keys.indexOf(current) + direction] ?? current, { focus: true });
}

function setZoom(value) {
  zoom = value;
  graph.firstElementChild.style.width = `${drawing.width * zoom}px`;
}

const fittingZoom = () => Math.min(1, graph.clientWidth / drawing.width, graph.clientHeight / drawing.height);

function zoomTo(value) {
  setZoom(Math.min(2, Math.max(Math.min(fittingZoom(), 0.5), value)));
  reveal();
}

// Filters

// An op's whole name finds just that op, so that ADD does not find every tensor called BiasAdd.
function searchFor(query) {
  if (/^\d+(:\d+)?$/.test(query)) return (key) => [query, `0:${query}`].includes(key);
  if (ops.has(query)) return (key, node) => node.op.toLowerCase() === query;
  const has = (name) => name?.toLowerCase().includes(query);
  const isInTensor = (node) => (index) => has(tensors.get(`${node.subgraph}:${index}`)?.name);
  return (key, node) => has(node.op) || has(node.composite) || [...node.inputs, ...node.outputs].some(isInTensor(node));
}

function filteredNodes() {
  const [query, op, code] = FILTERS.map((id) => byId(id).value.trim());
  if (!query && !op && !code) return null;
  const isFound = searchFor(query.toLowerCase());
  const passes = ([key, node]) =>
    isFound(key, node) && (!op || JSON.parse(op) === node.op) && (!code || node.reasons.some((r) => r.code === code));
  return [...nodes].filter(passes).map(([key]) => key);
}

function dim() {
  const shown = new Set(matches);
  for (const element of all("svg [data-node]")) {
    const keys = element.keys ?? [element.dataset.node];
    element.classList.toggle("dimmed", matches !== null && !keys.some((key) => shown.has(key)));
  }
}

function showStatus() {
  const keys = matches ?? [...nodes.keys()];
  const [one, many] = matches ? ["match", "matches"] : ["node", "nodes"];
  const total = `${keys.length} ${keys.length === 1 ? one : many}`;
  byId("matches").textContent = keys.includes(current) ? `${keys.indexOf(current) + 1} of ${total}` : total;
}

// Highlights a table row's nodes or, without a row, those that pass the toolbar's filters.
function filter(row = null) {
  for (const other of all("tr.chosen")) other.classList.remove("chosen");
  row?.classList.add("chosen");
  matches = row ? row.dataset.nodes.split(" ").filter((key) => nodes.has(key)) : filteredNodes();
  dim();
  showStatus();
  if (matches?.length) select(matches[0]);
  // The browser would restore the controls on Back without telling us, so they opt out and are kept here.
  history.replaceState(FILTERS.map((id) => byId(id).value), "");
}

function resetFilters(row = null) {
  for (const id of FILTERS) byId(id).value = "";
  filter(row);
}

function step(direction) {
  const keys = matches ?? [...nodes.keys()];
  const ordered = keys.toSorted((a, b) => direction * (positions.get(a) - positions.get(b)));
  const nearest = ordered.find((key) => direction * (positions.get(key) - positions.get(current)) > 0);
  if (ordered.length) select(nearest ?? ordered[0]);
}

function start() {
  document.addEventListener("click", (event) => {
    const target = event.target.closest("[data-node]");
    const row = event.target.closest("tr[data-nodes]");
    if (target) select(target.dataset.node, { scroll: !target.closest("#graph"), focus: !target.closest("#strip") });
    if (row) resetFilters(row.classList.contains("chosen") ? null : row);
  });
  document.addEventListener("keydown", (event) => {
    const direction = { ArrowUp: -1, ArrowLeft: -1, ArrowDown: 1, ArrowRight: 1 }[event.key];
    if (direction && !event.altKey && event.target.matches(".node")) {
      event.preventDefault();
      moveFocus(direction);
    }
    if (event.key === "Enter" && event.target.matches("tr")) event.target.click();
    if (event.key === "Enter" && event.target.matches("input")) step(event.shiftKey ? -1 : 1);
    if (event.key === "Escape") resetFilters();
  });
  for (const id of FILTERS) byId(id).addEventListener(id === "search" ? "input" : "change", () => filter());
  byId("subgraph").onchange = () => select(members.get(Number(byId("subgraph").value))[0]);
  byId("previous").onclick = () => step(-1);
  byId("next").onclick = () => step(1);
  byId("clear").onclick = () => resetFilters();
  byId("layers").onclick = toggleLayers;
  byId("smaller").onclick = () => zoomTo(zoom / 1.4);
  byId("larger").onclick = () => zoomTo(zoom * 1.4);
  byId("fit").onclick = () => zoomTo(fittingZoom());
  byId("actual").onclick = () => zoomTo(1);

  const steps = [...nodes].filter(([, node]) => !node.folded);
  select((steps.find(([, node]) => node.backend === null) ?? steps[0] ?? [...nodes][0])[0]);
  FILTERS.forEach((id, position) => (byId(id).value = history.state?.[position] ?? ""));
  filter();
  new ResizeObserver(reveal).observe(graph, { box: "border-box" });
}

if (nodes.size) start();
