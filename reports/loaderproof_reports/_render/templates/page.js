"use strict";
const byId = (id) => document.getElementById(id);
const dialog = byId("cell");
const rows = [...document.querySelectorAll("#grid tbody tr")];
const visibleRows = () => rows.filter((row) => !row.hidden);

// The grid is one tab stop; the arrow keys move within it.
function makeTabStop(cell) {
  for (const other of document.querySelectorAll('#grid a:not([tabindex="-1"])')) other.tabIndex = -1;
  if (cell) cell.tabIndex = 0;
}

function filter() {
  const profile = byId("profile").value;
  for (const row of rows) {
    row.hidden =
      (profile !== "" && row.dataset.profile !== profile) ||
      (byId("differences").checked && !("differs" in row.dataset)) ||
      (byId("failures").checked && !("fails" in row.dataset));
  }
  byId("count").value = `${visibleRows().length} of ${rows.length} requirements`;
  makeTabStop(visibleRows()[0]?.querySelector("a"));
}

function move(event) {
  const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
  const cell = event.target.closest("td");
  if (!step || !cell || event.altKey || event.metaKey) return;
  event.preventDefault();
  const shown = visibleRows();
  const row = shown[shown.indexOf(cell.parentElement) + step[0]];
  const next = row?.cells[cell.cellIndex + step[1]]?.querySelector("a");
  if (!next) return;
  makeTabStop(next);
  next.focus();
}

function openCell(hash) {
  let article;
  try {
    article = byId(decodeURIComponent(hash.slice(1)));
  } catch {
    return false; // A mistyped address names no cell.
  }
  if (article?.tagName !== "ARTICLE") return false;
  const copy = article.cloneNode(true);
  copy.removeAttribute("id");
  dialog.querySelector("div").replaceChildren(copy);
  if (!dialog.open) dialog.showModal();
  return true;
}

if (rows.length) {
  byId("filters").addEventListener("change", filter);
  byId("filters").addEventListener("submit", (event) => event.preventDefault());
  byId("grid").addEventListener("keydown", move);
  filter();
}
document.addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="#"]');
  if (link && openCell(link.hash)) {
    event.preventDefault();
    history.replaceState(null, "", link.hash);
  }
});
dialog.addEventListener("click", (event) => {
  const box = dialog.getBoundingClientRect();
  const inside = event.x >= box.left && event.x <= box.right && event.y >= box.top && event.y <= box.bottom;
  if (event.target === dialog && !inside) dialog.close();
});
dialog.addEventListener("close", () => {
  if (!dialog.open) history.replaceState(null, "", location.href.split("#")[0]);
});
addEventListener("hashchange", () => openCell(location.hash));
addEventListener("load", () => openCell(location.hash));
