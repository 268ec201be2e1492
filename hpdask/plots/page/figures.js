// The controls of the Bokeh plots.

// Copy the columns `NAME|CHOICE` into the columns `NAME`, which the glyphs read.
function switchColumns(plots, choice) {
  const sources = new Set(plots.flatMap(plot => plot.renderers.map(renderer => renderer.data_source)))
  for (const source of sources) {
    const names = Object.keys(source.data)
    const entries = names.map(name => [name, source.data[`${name}|${choice}`] ?? source.data[name]])
    if (entries.some(([name, values]) => values !== source.data[name])) {
      source.data = Object.fromEntries(entries)
    }
  }
}

// An active zoom tool captures swipes, so it is active only while a mouse button is down.
function enableMouseZoom(element, zoomTool) {
  element.addEventListener("pointerdown", event => zoomTool.active = event.pointerType == "mouse", {capture: true})
  element.addEventListener("pointerup", () => zoomTool.active = false)
}

function initializeFigure(figure) {
  const descriptions = readData(figure)
  const plots = listPlots(figure)
  const menu = figure.closest(".switchable")?.querySelector("select")
  bindControls(menu ? [menu] : [], () => {
    const choice = menu?.value ?? ""
    switchColumns(plots, choice)
    figure.description = descriptions[choice]
    figure.querySelector(".notes").textContent = figure.description.visibleNotes.join("; ")
  })
  figure.querySelector(".save").onclick = () => saveFigure(figure)
  const resetButton = figure.querySelector(".reset")
  if (resetButton) {
    const [plot] = plots
    enableMouseZoom(figure, plot.toolbar.tools.find(tool => tool.type == "BoxZoomTool"))
    resetButton.onclick = () => plot.reset.emit()
  }
}

function initializeSharedLegend(legend) {
  const checkboxes = [...legend.querySelectorAll("input")]
  const renderers = listPlots(legend.closest("section")).flatMap(plot => plot.renderers)
  const updateVisibility = () => {
    const visibleNames = new Set(checkboxes.filter(checkbox => checkbox.checked).map(checkbox => checkbox.value))
    for (const renderer of renderers) {
      renderer.visible = visibleNames.has(renderer.name)
    }
  }
  bindControls(checkboxes, updateVisibility)
  for (const button of legend.querySelectorAll("button")) {
    button.onclick = () => {
      checkboxes.forEach(checkbox => checkbox.checked = button.value == "all")
      updateVisibility()
    }
  }
}

// Bokeh calls this once it has drawn the plots.
function initializeFigures() {
  document.querySelectorAll("figure.chart").forEach(initializeFigure)
  document.querySelectorAll(".legend.shared").forEach(initializeSharedLegend)
  document.querySelectorAll(".versus").forEach(initializeVersus)
  document.querySelector("main").ariaBusy = null
}
