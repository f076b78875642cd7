/** The commands for a notebook's cells. */

import { JupyterFrontEnd, JupyterFrontEndPlugin } from "@jupyterlab/application";
import { ICommandPalette, showErrorMessage } from "@jupyterlab/apputils";
import { CodeCell } from "@jupyterlab/cells";
import { INotebookTracker, NotebookPanel } from "@jupyterlab/notebook";

import { Api, messageOf } from "./api";
import { editBudget } from "./budget";
import { insertWorkflowCell, runFresh, TAKES_BUDGET, TAKES_FRESH } from "./cells";

export const cellsPlugin: JupyterFrontEndPlugin<void> = {
  id: "workflow-magics:cells",
  description: "Inserts a workflow cell, edits its budget, and runs it fresh.",
  autoStart: true,
  requires: [INotebookTracker],
  optional: [ICommandPalette],
  activate,
};

function activate(app: JupyterFrontEnd, notebooks: INotebookTracker, palette: ICommandPalette | null): void {
  const api = new Api(app.serviceManager.serverSettings);
  const inFront = () => (notebooks.currentWidget === app.shell.currentWidget ? notebooks.currentWidget : null);

  function addCellCommand(
    command: string,
    label: string,
    magics: RegExp,
    act: (panel: NotebookPanel, cell: CodeCell) => Promise<void>,
  ): void {
    const target = () => {
      const panel = inFront();
      const cell = panel?.content.activeCell;
      return panel && cell instanceof CodeCell && magics.test(cell.model.sharedModel.getSource())
        ? { panel, cell }
        : null;
    };
    app.commands.addCommand(command, {
      label,
      isEnabled: () => !!target(),
      isVisible: (args) => !!args.isPalette || !!target(), // other cells' menus stay as they were
      execute: async () => {
        const found = target();
        if (found) {
          await act(found.panel, found.cell).catch((error) => showErrorMessage(label, messageOf(error)));
        }
      },
    });
    palette?.addItem({ command, category: "Workflow", args: { isPalette: true } });
  }

  addCellCommand("workflow-magics:edit-budget", "Edit Workflow Budget…", TAKES_BUDGET, (_, cell) =>
    editBudget(api, cell.model),
  );
  addCellCommand("workflow-magics:run-fresh", "Run Workflow Cell Fresh", TAKES_FRESH, (panel, cell) =>
    runFresh(api, panel, cell),
  );

  const insert = "workflow-magics:insert-cell";
  app.commands.addCommand(insert, {
    label: "Insert Workflow Cell",
    isEnabled: () => !!inFront(),
    execute: () => {
      const panel = inFront();
      if (panel) {
        insertWorkflowCell(panel.content);
        panel.activate();
      }
    },
  });
  palette?.addItem({ command: insert, category: "Workflow" });
}
