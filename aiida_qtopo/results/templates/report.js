"use strict";

const collator = new Intl.Collator("en", { numeric: true });
const valueOf = (cell) => cell.dataset.value ?? cell.textContent.trim();

// Empty cells come last either way. A column is sorted as numbers if all its cells are numbers.
function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");

  const rows = Array.from(body.rows, (row) => ({ row, value: valueOf(row.cells[heading.cellIndex]) }));
  const numeric = rows.every(({ value }) => !Number.isNaN(Number(value)));
  const compare = numeric ? (a, b) => a - b : collator.compare;
  rows.sort((a, b) => (a.value === "") - (b.value === "") || sign * compare(a.value, b.value));
  for (const { row } of rows) body.append(row);
}

function save(figure, kind) {
  const image = figure.querySelector("img");
  const link = Object.assign(document.createElement("a"), { href: image.src, download: `${figure.dataset.name}.${kind}` });
  if (kind === "png") {
    const scale = 300 / 96; // dots per inch, from CSS pixels
    const canvas = document.createElement("canvas");
    canvas.width = Math.round(image.naturalWidth * scale);
    canvas.height = Math.round(image.naturalHeight * scale);
    canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
    link.href = canvas.toDataURL();
  }
  link.click();
}

document.addEventListener("click", ({ target }) => {
  if (target.closest(".sortable th")) sortBy(target.closest("th"));
  if (target.dataset.save) save(target.closest("figure"), target.dataset.save);
});

// NFKC turns Bi₂Se₃ into Bi2Se3.
const plain = (text) => text.normalize("NFKC").toLowerCase();
document.getElementById("search")?.addEventListener("input", ({ target }) => {
  const words = plain(target.value).split(/\s+/);
  for (const row of document.getElementById("materials").tBodies[0].rows) {
    const text = plain(Array.from(row.cells, (cell) => cell.textContent).join(" "));
    row.hidden = !words.every((word) => text.includes(word));
  }
});
