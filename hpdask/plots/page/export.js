// Saving a figure as a PNG file, with its title, legend and method line. Lengths are in CSS pixels.

const IMAGE_MARGIN = 12
const LINE_HEIGHT = 20
const SWATCH_GAP = 4
const ITEM_GAP = 16
const MAX_FILE_NAME_LENGTH = 150
const TITLE_FONT = "bold 15px Helvetica, Arial, sans-serif"
const TEXT_FONT = "12px Helvetica, Arial, sans-serif"

// Lays out text and images from left to right, wrapping at `width`.
class ImageLayout {
  constructor(width) {
    this.width = width
    this.x = 0
    this.y = 0
    this.operations = []
    this.context = createElement("canvas").getContext("2d")
  }

  endLine() {
    this.y += this.x ? LINE_HEIGHT : 0
    this.x = 0
  }

  addItem(text, font, swatch = null) {
    this.context.font = font
    const textOffset = swatch ? swatch.naturalWidth + SWATCH_GAP : 0
    const width = textOffset + this.context.measureText(text).width
    if (this.x + width > this.width) {
      this.endLine()
    }
    const {x, y} = this
    this.operations.push(context => {
      if (swatch) {
        context.drawImage(swatch, x, y + (LINE_HEIGHT - swatch.naturalHeight) / 2)
      }
      context.font = font
      context.fillText(text, x + textOffset, y + LINE_HEIGHT / 2, this.width - textOffset)
    })
    this.x += width + (swatch ? ITEM_GAP : 0)
  }

  addParagraph(text, font) {
    for (const word of text.split(" ")) {
      this.addItem(`${word} `, font)
    }
    this.endLine()
  }

  // Draw Bokeh's `views` at their positions relative to `box`.
  addViews(views, box) {
    for (const view of views) {
      const {x, y, width, height} = view.el.getBoundingClientRect()
      const top = this.y + y - box.y
      this.operations.push(context => context.drawImage(view.export("png").canvas, x - box.x, top, width, height))
    }
    this.y += box.height
  }

  renderBlob() {
    const {context} = this
    context.canvas.width = (this.width + 2 * IMAGE_MARGIN) * devicePixelRatio
    context.canvas.height = (this.y + 2 * IMAGE_MARGIN) * devicePixelRatio
    context.fillStyle = "white"
    context.fillRect(0, 0, context.canvas.width, context.canvas.height)
    context.scale(devicePixelRatio, devicePixelRatio)
    context.translate(IMAGE_MARGIN, IMAGE_MARGIN)
    context.fillStyle = "#222"
    context.textBaseline = "middle"
    this.operations.forEach(draw => draw(context))
    return new Promise(resolve => context.canvas.toBlob(resolve))
  }
}

// Return the figure's own legend items, or those of the shared legend whose series it draws.
function listLegendItems(figure) {
  const renderers = listPlots(figure).flatMap(plot => plot.renderers)
  const hasPoints = ({data_source, glyph}) => data_source.data[glyph.y?.field]?.some(Number.isFinite)
  const names = new Set(renderers.filter(renderer => renderer.visible).filter(hasPoints).map(renderer => renderer.name))
  const sharedItems = [...figure.closest("section").querySelectorAll(".legend.shared label")]
  return [...figure.querySelectorAll(".legend label"), ...sharedItems.filter(item => names.has(item.control.value))]
}

async function saveFigure(figure) {
  const {title, notes, method, split} = figure.description
  const views = listPlots(figure).map(plot => Bokeh.index.find_one(plot)).filter(view => view.el.offsetWidth)
  const box = figure.querySelector(".plots").getBoundingClientRect()
  const layout = new ImageLayout(box.width)
  layout.addParagraph(title, TITLE_FONT)
  layout.addViews(views, box)
  for (const item of listLegendItems(figure)) {
    layout.addItem(item.textContent.trim(), TEXT_FONT, item.querySelector("img"))
  }
  layout.endLine()
  for (const line of [...notes, ...method]) {
    layout.addParagraph(line, TEXT_FONT)
  }
  const words = `split ${split} ${title}`.toLowerCase().match(/[\p{L}\p{N}]+/gu)
  downloadBlob(await layout.renderBlob(), `${words.join("-").slice(0, MAX_FILE_NAME_LENGTH)}.png`)
}
