// Search and sort the tables, and offer the figures as files. Without scripts the page can still be read whole.
"use strict";

const FIRST_ROWS = 12;
const alphabet = new Intl.Collator("en", { numeric: true });

// The words of a text, without case or accents.
function wordsOf(text) {
  return text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? [];
}

// Whether each typed word starts a word of the row, in order: "Anser anser" does not find "Mergus merganser".
function matches(typed, words) {
  let found = 0;
  for (const word of words) {
    if (found < typed.length && word.startsWith(typed[found])) found++;
  }
  return found === typed.length;
}

// The rows that a query finds, with any whose name it is in full first.
function search(rows, query) {
  const typed = wordsOf(query);
  if (!typed.length) return rows.filter(row => row.name.includes(query));
  const rank = row => (row.name === query ? 0 : wordsOf(row.name).join(" ") === typed.join(" ") ? 1 : 2);
  return rows.filter(row => matches(typed, row.words)).sort((a, b) => rank(a) - rank(b));
}

// The rows in the order of a column. Blank cells come last in either direction.
function sorted(rows, column, numeric, sign) {
  const number = text => parseFloat(text.replaceAll(",", "").replace("inf", "Infinity"));
  const compare = numeric ? (a, b) => (a > b) - (a < b) : alphabet.compare;
  const keyed = rows.map(row => {
    const text = row.element.cells[column].textContent;
    return { row, blank: text === "", key: numeric ? number(text) : text };
  });
  return keyed.sort((a, b) => a.blank - b.blank || sign * compare(a.key, b.key)).map(entry => entry.row);
}

function make(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

function enliven(table) {
  const body = table.tBodies[0];
  let rows = Array.from(body.rows, element => ({
    element,
    name: element.cells[0].textContent,
    words: Array.from(element.querySelectorAll("td:not(.n)"), cell => wordsOf(cell.textContent)).flat(),
  }));
  const box = make("input", { type: "search", placeholder: "Search by name", autocomplete: "off" });
  const count = make("output");
  const more = make("button", { type: "button" });
  let whole = rows.length <= 2 * FIRST_ROWS;

  function show() {
    const found = search(rows, box.value.trim());
    const shown = whole ? found.length : Math.min(found.length, FIRST_ROWS);
    const fragment = document.createDocumentFragment();
    body.replaceChildren();
    found.forEach((row, place) => {
      row.element.className = place < shown ? "" : "beyond";
      fragment.append(row.element);
    });
    body.append(fragment);
    count.value = `Showing ${shown} of ${found.length} ${found.length < rows.length ? "matching " : ""}rows.`;
    more.hidden = found.length <= 2 * FIRST_ROWS && shown === found.length;
    more.textContent = whole ? "Show fewer" : "Show all";
  }

  const headings = Array.from(table.tHead.rows[0].cells);
  headings.forEach((heading, column) => {
    const button = make("button", { type: "button", title: "Sort" });
    button.append(...heading.childNodes);
    heading.append(button);
    heading.addEventListener("click", () => {
      const rising = heading.getAttribute("aria-sort") !== "ascending";
      headings.forEach(other => other.removeAttribute("aria-sort"));
      heading.setAttribute("aria-sort", rising ? "ascending" : "descending");
      rows = sorted(rows, column, heading.classList.contains("n"), rising ? 1 : -1);
      show();
    });
  });
  if (rows.length < 6) return;
  const bar = make("p", { className: "search" });
  box.setAttribute("aria-label", "Search this table by name");
  bar.append(box, " ", count, " ", more);
  table.parentElement.before(bar);
  box.addEventListener("input", show);
  more.addEventListener("click", () => {
    whole = !whole;
    show();
  });
  addEventListener("pageshow", show); // After Back, a browser may have put text in the box again.
}

for (const table of document.querySelectorAll("table")) {
  if (table.tBodies[0].rows.length > 1) enliven(table);
}
for (const link of document.querySelectorAll("a.image")) {
  link.href = link.closest("figure").querySelector("img").src;
}
addEventListener("beforeprint", () => document.querySelectorAll(".fold").forEach(fold => (fold.open = true)));
