// The tables of regions: sorting them, and picking a region.

function sort(heading) {
  const table = heading.closest("table"), column = heading.cellIndex, was = heading.ariaSort;
  const down = was ? was === "ascending" : column > 0;
  for (const other of heading.parentElement.cells) other.ariaSort = null;
  heading.ariaSort = down ? "descending" : "ascending";
  const order = (a, b) => (column ? a.dataset.value - b.dataset.value : a.textContent.localeCompare(b.textContent));
  const rows = [...table.querySelectorAll("[data-region]")]; // The sums stay below them.
  table.tBodies[0].prepend(...rows.sort((a, b) => (down ? -1 : 1) * order(a.cells[column], b.cells[column])));
}

// `onPick` gets a region's index, or null.
export function listenToTables(tables, onPick) {
  tables.onclick = ({ target }) => {
    const heading = target.closest(".regions th"), row = target.closest("[data-region]");
    if (heading) sort(heading);
    if (!row) return;
    const region = row.classList.contains("selected") ? null : Number(row.dataset.region);
    for (const other of tables.querySelectorAll("[data-region]")) other.classList.toggle("selected", Number(other.dataset.region) === region);
    onPick(region);
  };
}
