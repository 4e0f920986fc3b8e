"use strict";
const byId = (id) => document.getElementById(id);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const shown = (elements) => elements.filter((element) => !element.hidden);
const dialog = byId("cell");
document.documentElement.classList.add("scripted");

function decode(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text; // A mistyped address names nothing.
  }
}

// The grid of requirements. It is one tab stop, and the arrow keys move within it.

const rows = all("#grid tbody tr");
const cellsOf = (row) => shown(all("td", row));

function makeTabStop(cell) {
  for (const other of all('#grid a:not([tabindex="-1"])')) other.tabIndex = -1;
  if (cell) cell.tabIndex = 0;
}

function filterGrid() {
  const profile = byId("profile").value;
  for (const row of rows) {
    // A result that did not select the requirement has no standing, and differs from nothing.
    const cells = cellsOf(row).filter((cell) => cell.dataset.standing);
    row.hidden =
      (profile !== "" && row.dataset.profile !== profile) ||
      (byId("differences").checked && new Set(cells.map((cell) => cell.dataset.standing)).size < 2) ||
      (byId("failures").checked && !cells.some((cell) => "fails" in cell.dataset));
  }
  byId("count").value = `${shown(rows).length} of ${rows.length} requirements`;
  byId("grid").classList.toggle("crowded", cellsOf(rows[0]).length > 5);
  makeTabStop(shown(rows)[0]?.querySelector("td:not([hidden]) a"));
}

function move(event) {
  const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
  const cell = event.target.closest("td");
  if (!step || !cell || event.altKey || event.metaKey) return;
  event.preventDefault();
  const row = shown(rows)[shown(rows).indexOf(cell.parentElement) + step[0]];
  const next = row && cellsOf(row)[cellsOf(cell.parentElement).indexOf(cell) + step[1]]?.querySelector("a");
  if (!next) return;
  makeTabStop(next);
  next.focus();
}

// The choice of loaders, which the address keeps as ?loaders=a,b. With none chosen, all are shown.

const boxes = all("#choice input");

function namesInAddress() {
  const [, names = ""] = location.search.match(/[?&]loaders=([^&]*)/) ?? [];
  const decoded = names.split(",").filter(Boolean).map(decode);
  // Some chat programs encode the commas too.
  return decoded.flatMap((name) => (boxes.some((box) => box.value === name) ? name : name.split(",")));
}

function showChoice() {
  const wanted = namesInAddress();
  for (const box of boxes) box.checked = wanted.includes(box.value);
  const chosen = boxes.filter((box) => box.checked).map((box) => box.value);
  const hide = (element, hidden) => element.toggleAttribute("hidden", chosen.length > 0 && hidden);
  for (const part of all("main [data-loader]")) hide(part, !chosen.includes(part.dataset.loader));
  for (const group of all("[data-loaders]")) hide(group, !group.querySelector("[data-loader]:not([hidden])"));
  if (boxes.length) {
    const absent = wanted.filter((name) => !chosen.includes(name));
    byId("chosen").value =
      (chosen.length ? `${chosen.length} of ${boxes.length} shown` : "to compare only those") +
      (absent.length ? `; not in this report: ${absent.join(", ")}` : "");
  }
  if (rows.length) filterGrid();
}

function choose(names) {
  const address = new URL(location);
  address.search = names.length ? `loaders=${names.map(encodeURIComponent).join(",")}` : "";
  history.replaceState(history.state, "", address);
  showChoice();
}

// An open finding is an entry of the history, so Back closes it. `depth` counts the entries to the page.

let depth = 0;

function articleAt(hash) {
  const target = byId(decode(hash.slice(1)));
  return target?.tagName === "ARTICLE" ? target : null;
}

function showAddress() {
  const article = articleAt(location.hash);
  if (article && !history.state) history.replaceState({ depth: depth + 1 }, ""); // It was typed.
  depth = article ? history.state.depth : 0;
  const name = decode(location.hash.slice(1));
  byId("lost-link").hidden = name === "" || byId(name) !== null;
  byId("lost-link").textContent = `This report has nothing named “${name}”. The link may be to another edition.`;
  if (!article) return dialog.close();
  const copy = article.cloneNode(true);
  copy.removeAttribute("id");
  dialog.querySelector("div").replaceChildren(copy);
  if (!dialog.open) dialog.showModal();
  dialog.querySelector("button").focus();
  dialog.scrollTop = 0;
}

function openArticle(hash) {
  history.pushState({ depth: depth + 1 }, "", hash);
  showAddress();
}

async function copy(button, text) {
  button.dataset.label ??= button.textContent;
  try {
    await navigator.clipboard.writeText(text);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = button.dataset.label), 2000);
  } catch {
    prompt("Copy this:", text); // A page that is served over plain HTTP has no clipboard.
  }
}

document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (button?.matches("[data-copy-command]")) copy(button, button.previousElementSibling.textContent);
  if (button?.matches("[data-copy-link]")) copy(button, location.href.split("#")[0] + button.dataset.copyLink);
  const link = event.target.closest('a[href^="#"]');
  if (link && articleAt(link.hash) && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    openArticle(link.hash);
  }
});
dialog.addEventListener("click", (event) => {
  const box = dialog.getBoundingClientRect();
  const inside = event.x >= box.left && event.x <= box.right && event.y >= box.top && event.y <= box.bottom;
  if (event.target === dialog && !inside) dialog.close();
});
dialog.addEventListener("close", () => {
  if (!dialog.open && depth) history.go(-depth);
});
addEventListener("popstate", () => {
  showChoice();
  showAddress();
});

if (rows.length) {
  byId("filters").addEventListener("change", filterGrid);
  byId("filters").addEventListener("submit", (event) => event.preventDefault());
  byId("grid").addEventListener("keydown", move);
}
if (boxes.length) {
  const form = boxes[0].form;
  form.addEventListener("change", () => choose(boxes.filter((box) => box.checked).map((box) => box.value)));
  form.addEventListener("reset", () => choose([]));
  byId("choice").hidden = false;
  if (matchMedia("(max-width: 44rem)").matches) byId("choice").open = false;
}
showChoice();
if (articleAt(location.hash) && !history.state) {
  // A link from elsewhere gets the page as an entry beneath it.
  const hash = location.hash;
  history.replaceState(null, "", location.href.split("#")[0]);
  openArticle(hash);
} else {
  showAddress();
}
