/** What the commands do to a notebook's cells. */

import { CodeCell } from "@jupyterlab/cells";
import { Notebook, NotebookPanel } from "@jupyterlab/notebook";
import { OutputArea } from "@jupyterlab/outputarea";

import { Api } from "./api";

export const TAKES_BUDGET = /^(\s*#.*\n)*\s*%%(workflow|taskflow)(\s|$)/;
export const TAKES_FRESH = /^(\s*#.*\n)*\s*%%(workflow|taskflow|agent|fusion)(\s|$)/;

const LOAD = "%load_ext workflow_magics";
const LOADS = /^\s*%(re)?load_ext\s+workflow_magics\b/m;
const STARTER = `%%workflow --model sim --concurrency 4 --max-usd 0.50 -o run
topics = ["tides", "volcanoes", "auroras"]
phase("explain")
notes = await parallel(agent(f"Explain {topic} in one sentence.") for topic in topics)
phase("summarise")
return await agent("Summarise:\\n" + "\\n".join(note for note in notes if note))`;

/** Below the active cell, after one that loads the magics if no cell above does. */
export function insertWorkflowCell(notebook: Notebook): void {
  const shared = notebook.model?.sharedModel;
  if (!shared) {
    return;
  }
  const index = notebook.activeCellIndex + 1;
  const loaded = shared.cells.slice(0, index).some((cell) => LOADS.test(cell.getSource()));
  const sources = loaded ? [STARTER] : [LOAD, STARTER];
  shared.insertCells(
    index,
    sources.map((source) => ({ cell_type: "code", source, metadata: { trusted: true } })),
  );
  notebook.deselectAll();
  notebook.activeCellIndex = index;
}

/** Only the kernel sees `--fresh`. Left in the cell, it would pay for every answer again on each later run. */
export async function runFresh(api: Api, { sessionContext }: NotebookPanel, cell: CodeCell): Promise<void> {
  const { model, outputArea } = cell;
  const code = await api.fresh(model.sharedModel.getSource());
  if (!sessionContext.session?.kernel) {
    throw new Error("This notebook has no kernel. Select one, run the cell that loads the magics, and try again.");
  }
  model.clearExecution();
  cell.outputHidden = false;
  Object.assign(model, { executionState: "running", trusted: true });
  const replied = OutputArea.execute(code, outputArea, sessionContext, { cellId: model.id });
  const { future } = outputArea;
  const reply = await replied.catch(() => undefined); // the kernel restarted, or the cell was run again
  if (!cell.isDisposed && outputArea.future === future) {
    Object.assign(model, { executionState: "idle", executionCount: reply?.content.execution_count ?? null });
  }
}
