r"""Build a two-column LaTeX page with a table and two figures, from synthetic descriptors.

python examples/paper.py [DIRECTORY]    writes DIRECTORY/paper.pdf and its sources; the default is `paper`

It needs the `paper` extra and pdflatex.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import synthetic

import hpdask
from hpdask import plots

DIMS = {"ours": 32, "ours-small": 16, "baseline": 24, "baseline-small": 8}
LABELS = {"baseline-small": "Baseline-S", "baseline": "Baseline", "ours-small": "Ours-S", "ours": "Ours"}
COLORS = {"baseline-small": "#88CCEE", "baseline": "#332288", "ours-small": "#EE7733", "ours": "#CC3311"}

#: The text is 7 in wide and a column 3.25 in, which are the figures' "page" and "column", so neither is scaled.
DOCUMENT = r"""\documentclass[twocolumn]{article}
\usepackage[textwidth=7in,columnsep=0.5in,textheight=9in]{geometry}
\usepackage{booktabs,graphicx}
% Only so that every float fits on the first page.
\renewcommand{\dbltopfraction}{0.9}
\renewcommand{\textfraction}{0.05}
\begin{document}
\input{table}
\begin{figure*}
\includegraphics{panels}
\caption{Each task by noise level and subset.}\label{fig:panels}
\end{figure*}
% A two-column float cannot be on the page that is being filled, so this one is discarded.
\null\AddToHookNext{shipout/before}{\DiscardShipoutBox}\newpage\null\newpage\setcounter{page}{1}
\section{Results}
Table~\ref{tab:hpatches} ranks four descriptors, and Figure~\ref{fig:panels} breaks their scores down.
Figure~\ref{fig:roc} shows verification at tough noise. The data is synthetic, so the scores are meaningless.
\newpage
\begin{figure}[h]
\includegraphics{roc}
\caption{Verification at tough noise, with negatives from other sequences.}\label{fig:roc}
\end{figure}
\end{document}
"""

output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else "paper")
output_directory.mkdir(parents=True, exist_ok=True)

with tempfile.TemporaryDirectory() as temporary_directory:
    sources = {name: synthetic.make_descriptors(dim=dim) for name, dim in DIMS.items()}
    scores = hpdask.evaluate(sources, tasks_dir=synthetic.write_tasks(Path(temporary_directory)))

presentation = {"labels": LABELS, "order": list(LABELS)}
hpdask.table(
    scores,
    out=output_directory / "table.tex",
    columns=["bytes", "verification", "matching", "retrieval"],
    caption="Results on synthetic data.",
    latex_label="tab:hpatches",
    **presentation,
)
plots.panels(scores, out=output_directory / "panels.pdf", width="page", colors=COLORS, **presentation)
plots.roc(scores, noise="tough", out=output_directory / "roc.pdf", width="column", colors=COLORS, **presentation)

(output_directory / "paper.tex").write_text(DOCUMENT)
for _ in range(2):  # the second run resolves the references
    command = ["pdflatex", "-interaction=batchmode", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    subprocess.run(command, cwd=output_directory, check=True, stdout=subprocess.DEVNULL)
print(output_directory / "paper.pdf")
