// Sorting and copying the leaderboards.

const NAME_COLUMN = 1
const FIRST_SCORE_COLUMN = 3

// Return NaN for a missing score.
function getSortKey(row, columnIndex) {
  const text = row.cells[columnIndex].firstChild.textContent
  return columnIndex == NAME_COLUMN ? text : parseFloat(text)
}

function compareSortKeys(left, right) {
  return typeof left == "string" ? left.localeCompare(right, "en", {numeric: true}) : left - right
}

// Sort by the column of `header`, or reverse the order if it is the sort column. Missing scores stay last.
function sortTable(header) {
  const columnIndex = header.cellIndex
  // Scores start in descending order, so that the best is first.
  const isAscending = header.ariaSort ? header.ariaSort == "descending" : columnIndex < FIRST_SCORE_COLUMN
  for (const cell of header.parentNode.cells) {
    cell.ariaSort = null
  }
  header.ariaSort = isAscending ? "ascending" : "descending"

  const body = header.closest("table").tBodies[0]
  const rows = [...body.rows]
  const isMissing = row => Number.isNaN(getSortKey(row, columnIndex))
  const sign = isAscending ? 1 : -1
  const sortedRows = rows.filter(row => !isMissing(row))
  sortedRows.sort((left, right) => sign * compareSortKeys(getSortKey(left, columnIndex), getSortKey(right, columnIndex)))
  body.append(...sortedRows, ...rows.filter(isMissing))
}

async function copyTable(button) {
  const {text, fileName} = readData(button)
  const status = button.parentNode.querySelector("output")
  try {
    await navigator.clipboard.writeText(text)
    status.value = `Copied ${fileName}.`
  } catch {
    // A page that is served over plain HTTP has no access to the clipboard.
    downloadBlob(new Blob([text]), fileName)
    status.value = `Saved ${fileName}.`
  }
}

for (const header of document.querySelectorAll(".leaderboard th")) {
  header.tabIndex = 0
  header.onclick = () => sortTable(header)
  header.onkeydown = event => {
    if (event.key == "Enter") {
      sortTable(header)
    }
  }
}

for (const button of document.querySelectorAll("button.copy")) {
  button.onclick = () => copyTable(button)
}
