// Helpers that the other scripts share.

// Return the `data` that `elements.format_data` attached to `element`.
function readData(element) {
  return JSON.parse(element.querySelector(":scope > script").textContent)
}

// A string in `children` becomes a text node, so it is never parsed as HTML.
function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties)
  element.append(...children)
  return element
}

// Call `update` now, and whenever one of `controls` changes.
function bindControls(controls, update) {
  for (const control of controls) {
    control.addEventListener("change", update)
  }
  update()
}

function downloadBlob(blob, fileName) {
  createElement("a", {href: URL.createObjectURL(blob), download: fileName}).click()
}

function listPlots(element) {
  const roots = [...element.querySelectorAll("[data-root-id]")]
  return roots.map(root => Bokeh.documents[0].get_model_by_id(root.dataset.rootId))
}
