"use strict";
// Text from the run enters the page only through textContent.
const byId = (id) => document.getElementById(id);
const examples = JSON.parse(byId("data").textContent);
for (const one of examples) {
  one.words = [one.id, one.input, one.expected, one.got, ...one.details].join("\n").toLowerCase();
}
const PAGE = 50;
const body = byId("rows").tBodies[0];
let matches = [];
let chosen = null; // the heat map's pressed button

function add(parent, tag, text, className = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  element.className = className;
  return element;
}

function showMore() {
  for (const one of matches.slice(body.rows.length, body.rows.length + PAGE)) {
    const row = body.insertRow();
    add(row, "td", one.id);
    const result = add(row, "td", one.state, one.state);
    if (one.change) add(result, "small", one.change, one.change);
    const input = add(row, "td", one.input);
    for (const src of one.images ?? []) Object.assign(add(input, "img", ""), { src, alt: "An attached image" });
    for (const line of one.details) add(input, "small", line);
    add(row, "td", one.expected);
    const got = add(row, "td", one.got);
    if (one.confidence !== null) add(got, "small", `confidence ${one.confidence.toFixed(2)}`);
  }
  byId("more").hidden = body.rows.length >= matches.length;
}

function filter() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const kind = byId("show").value;
  const cell = chosen && JSON.parse(chosen.dataset.cell);
  const ofKind = (one) => !kind || [one.state, one.change].includes(kind) || (kind === "failed" && one.state === "error");
  const inCell = (one) => !cell || (one.expected === cell[0] && one.cells.includes(cell[1]));
  matches = examples.filter((one) => ofKind(one) && inCell(one) && words.every((word) => one.words.includes(word)));
  byId("count").textContent = `${matches.length.toLocaleString("en")} of ${examples.length.toLocaleString("en")}`;
  body.replaceChildren();
  showMore();
}

function choose(button, kind) {
  chosen?.removeAttribute("aria-pressed");
  chosen = button;
  chosen?.setAttribute("aria-pressed", "true");
  byId("clear").hidden = !chosen;
  byId("clear").textContent = chosen ? `Clear: ${chosen.title}` : "";
  byId("show").value = kind;
  byId("search").value = "";
  filter();
  byId("examples").scrollIntoView();
}

// The heat map is one stop for Tab; the arrow keys move within it.
const cells = [...document.querySelectorAll("#heat button")];
if (cells.length) cells[0].tabIndex = 0;
for (const [index, button] of cells.entries()) {
  button.onclick = () => choose(button === chosen ? null : button, "");
  button.onkeydown = (event) => {
    const row = button.closest("tr");
    const distance = (other) => Math.abs(other.parentNode.cellIndex - button.parentNode.cellIndex);
    const nearest = (other) => [...(other?.querySelectorAll("button") ?? [])].sort((a, b) => distance(a) - distance(b))[0];
    const next = {
      ArrowLeft: cells[index - 1],
      ArrowRight: cells[index + 1],
      ArrowUp: nearest(row.previousElementSibling),
      ArrowDown: nearest(row.nextElementSibling),
    }[event.key];
    if (!next) return;
    event.preventDefault();
    [button.tabIndex, next.tabIndex] = [-1, 0];
    next.focus();
  };
}
for (const button of document.querySelectorAll("[data-show]")) button.onclick = () => choose(null, button.dataset.show);
byId("clear").onclick = () => {
  choose(null, "");
  byId("search").focus();
};
byId("search").oninput = byId("show").onchange = filter;
byId("more").onclick = showMore;
filter();
