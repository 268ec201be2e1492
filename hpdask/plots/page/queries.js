// The worst queries.

// A grid's `sprite` has a row of patches for each query.
function createPatch([caption, color], rowIndex, columnIndex, size) {
  const image = createElement("div", {role: "img", ariaLabel: caption})
  image.style.width = image.style.height = `${size}px`
  image.style.backgroundPosition = `${-columnIndex * size}px ${-rowIndex * size}px`
  image.style.borderColor = color
  return createElement("figure", {}, image, createElement("figcaption", {}, caption))
}

function initializeWorstQueries(section) {
  const {grids, patchSize} = readData(section)
  const menus = [...section.querySelectorAll("select")]
  const container = section.querySelector(".queries")
  bindControls(menus, () => {
    const [descriptorIndex, noise] = menus.map(menu => menu.value)
    const {sprite, notes, rows} = grids[descriptorIndex][noise]
    container.style.setProperty("--sprite", `url(${sprite})`)
    container.replaceChildren(...notes.map(note => createElement("p", {className: "remark"}, note)))
    rows.forEach(({title, patches}, rowIndex) => {
      const cells = patches.map((patch, columnIndex) => createPatch(patch, rowIndex, columnIndex, patchSize))
      container.append(createElement("h3", {}, title), createElement("div", {className: "patches"}, ...cells))
    })
  })
}

document.querySelectorAll(".worst-queries").forEach(initializeWorstQueries)
