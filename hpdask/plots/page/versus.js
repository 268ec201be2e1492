// A against B.

const NOT_SCORED = "not scored"

// `cells` is a row of `versus._compute_pair_cells`, or null if A or B lacks the task.
function createTestRow(task, cells, isSelected) {
  const values = cells?.map(text => createElement("td", {}, text)) ?? [createElement("td", {colSpan: 6}, NOT_SCORED)]
  return createElement("tr", {ariaCurrent: isSelected ? "true" : null}, createElement("td", {}, task), ...values)
}

// The counterpart of `sequence_plots.build_difference_chart` and `list_difference_tables`, for any pair.
function computeDifferenceColumns(sequences, rowA, rowB, task) {
  const bars = sequences.map((sequence, index) => {
    const a = rowA.values[task][index] ?? NaN
    const b = rowB.values[task][index] ?? NaN
    return {...sequence, a, b, difference: a - b, color: a > b ? rowA.color : rowB.color}
  })
  bars.sort((left, right) => isNaN(left.difference) - isNaN(right.difference) || right.difference - left.difference)
  return Object.fromEntries(Object.keys(bars[0]).map(name => [name, bars.map(bar => bar[name])]))
}

function initializeVersus(section) {
  const {rows, sequences, tasks, tests, corrections, alternateColor, titleTemplate} = readData(section)
  const menus = [...section.querySelectorAll("select")]
  const figure = section.querySelector("figure")
  const message = section.querySelector("output")
  const source = listPlots(figure)[0].renderers[0].data_source
  bindControls(menus, () => {
    const [indexA, indexB, task] = menus.map(menu => menu.value)
    const pair = [rows[indexA], rows[indexB]]
    if (pair[0].color == pair[1].color) {
      pair[1] = {...pair[1], ...alternateColor}
    }
    const pairTests = tests[indexA][indexB] ?? {}
    const testRows = tasks.map(name => createTestRow(name, pairTests[name], name == task))
    section.querySelector("tbody").replaceChildren(...testRows)
    section.querySelector(".tests").hidden = indexA == indexB
    const correction = corrections[Object.keys(pairTests).length]
    section.querySelector(".correction").textContent = correction

    const unscoredRows = pair.filter(row => !row.values[task])
    const unscoredText = unscoredRows.map(row => `${row.label} is ${NOT_SCORED} on ${task}.`).join(" ")
    message.value = indexA == indexB ? "Choose two different descriptors." : unscoredText
    figure.hidden = Boolean(message.value)
    if (figure.hidden) {
      return
    }
    source.data = {...source.data, ...computeDifferenceColumns(sequences, ...pair, task)}
    figure.querySelectorAll(".legend label").forEach((item, index) => {
      item.querySelector("img").src = pair[index].swatch
      item.querySelector("span").textContent = `${"AB"[index]}: ${pair[index].label}`
    })
    const fields = {a: pair[0].label, b: pair[1].label, task}
    const titles = [...section.querySelectorAll("th")].slice(1).map(header => header.textContent)
    const result = pairTests[task].map((text, index) => `${titles[index]}: ${text}`).join("; ")
    const title = titleTemplate.replace(/\{(\w+)\}/g, (_, name) => fields[name])
    figure.description = {...figure.description, title, notes: [result, correction]}
  })
}
