"""Reading and operating the HTML report through a `Page`. A figure is one of its `figure.chart` elements."""

#: The leaderboard's columns, counted from 1 as in CSS.
_COLUMN_NUMBERS = {"descriptor": 2, "bytes": 3, "verification": 4, "matching": 5, "retrieval": 6}

#: A function that returns the Bokeh views of the plots that are displayed in an element.
LIST_VIEWS_JS = """(element => [...element.querySelectorAll("[data-root-id]")]
    .map(root => Bokeh.index.get_one_by_id(root.dataset.rootId))
    .filter(view => view.el.offsetWidth))"""


def get_column_selector(title):
    return f".leaderboard td:nth-child({_COLUMN_NUMBERS[title]})"


def read_table_column(page, title):
    """Return the text of a leaderboard column, without intervals and footnote numbers."""
    script = "cells => cells.map(cell => cell.firstChild.textContent.trim())"
    return page.evaluate(script, page.find_all(get_column_selector(title)))


def find_figure(page, title):
    """Return the figure whose chart has `title` in its own title."""
    return page.find("figure.chart", title)


def choose_options(page, within, **labels_by_menu):
    for menu_name, label in labels_by_menu.items():
        page.select_option(page.find(f"select[name^={menu_name}]", within=within), label)


def read_source_column(page, figure, renderer_name, column):
    script = f"""(figure, name, column) => {{
        const renderer = {LIST_VIEWS_JS}(figure)[0].model.renderers.find(renderer => renderer.name == name)
        return Array.from(renderer.data_source.data[column])
    }}"""
    return page.evaluate(script, figure, renderer_name, column)


def read_visible_series(page, figure):
    script = f"""figure => {LIST_VIEWS_JS}(figure)[0].model.renderers
        .filter(renderer => renderer.visible)
        .map(renderer => renderer.name)"""
    return set(page.evaluate(script, figure))


def read_x_range(page, figure):
    return page.evaluate(f"figure => {LIST_VIEWS_JS}(figure).flatMap(view => view.model.x_range.interval)", figure)


def read_tick_labels(page, figure, side):
    """Return the labels that the axes on `side`, "left" or "below", have in the displayed plots."""
    script = f"""(figure, side) => {LIST_VIEWS_JS}(figure).flatMap(view => {{
        const axis = view.axis_views.find(axis => axis.model == view.model[side][0])
        return axis.compute_labels(axis.tick_coords.major[axis.dimension]).items.map(label => label.text)
    }})"""
    return page.evaluate(script, figure, side)


def locate_point(page, figure, x, y):
    """Scroll to the figure's first plot, and return the viewport position of the data coordinates (`x`, `y`)."""
    script = f"""(figure, x, y) => {{
        const [view] = {LIST_VIEWS_JS}(figure)
        view.el.scrollIntoView({{block: "center"}})
        const box = view.el.getBoundingClientRect()
        return [box.x + view.frame.x_scale.compute(x), box.y + view.frame.y_scale.compute(y)]
    }}"""
    return page.evaluate(script, figure, x, y)


def read_tooltips(page, containing):
    """Wait for a tooltip that has the text `containing`, and return the text of every displayed one."""
    page.find(".bk-tooltip-content", containing)
    script = "all => all.filter(tooltip => tooltip.checkVisibility()).map(tooltip => tooltip.innerText)"
    return page.evaluate(script, page.find_all(".bk-tooltip-content"))


def save_figure(page, figure, output_directory):
    """Click the figure's Save button. Return the file, and the text that was drawn in it outside of the plots."""
    page.evaluate("""() => {
        window.drawnTexts = new Map()
        window.originalFillText ??= CanvasRenderingContext2D.prototype.fillText
        CanvasRenderingContext2D.prototype.fillText = function (text, ...position) {
            drawnTexts.set(this, `${drawnTexts.get(this) ?? ""} ${text}`)
            originalFillText.call(this, text, ...position)
        }
    }""")
    path = page.download(page.find("button.save", within=figure), output_directory)
    text = page.evaluate("() => [...drawnTexts.values()].find(text => text.includes('split'))")
    return path, " ".join(text.split())
