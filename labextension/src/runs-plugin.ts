/** Puts the panel and the status bar's item in Lab, and keeps them on the active notebook's folder. */

import { ILayoutRestorer, JupyterFrontEnd, JupyterFrontEndPlugin } from "@jupyterlab/application";
import { ICommandPalette, showErrorMessage } from "@jupyterlab/apputils";
import { PathExt } from "@jupyterlab/coreutils";
import { FileBrowserModel, FileDialog, IDefaultFileBrowser } from "@jupyterlab/filebrowser";
import { INotebookTracker, NotebookActions } from "@jupyterlab/notebook";
import { IStatusBar } from "@jupyterlab/statusbar";

import { Api, messageOf, RunAddress } from "./api";
import { RunsPanel } from "./panel";
import { Runs } from "./runs";
import { RunsStatus } from "./status";
import { OPEN_RUN } from "./viewer-plugin";

const SHOW_RUNS = "workflow-magics:show-runs";

export const runsPlugin: JupyterFrontEndPlugin<void> = {
  id: "workflow-magics:runs",
  description: "Lists a folder's workflow runs, and counts them in the status bar.",
  autoStart: true,
  requires: [INotebookTracker, IDefaultFileBrowser],
  optional: [ILayoutRestorer, IStatusBar, ICommandPalette],
  activate,
};

function activate(
  app: JupyterFrontEnd,
  notebooks: INotebookTracker,
  { model: files }: IDefaultFileBrowser,
  restorer: ILayoutRestorer | null,
  statusBar: IStatusBar | null,
  palette: ICommandPalette | null,
): void {
  const api = new Api(app.serviceManager.serverSettings);
  const runs = new Runs(api, () => notebooks.currentWidget?.sessionContext.kernelDisplayStatus === "busy");
  const panel = new RunsPanel(runs, {
    open: (run) => void app.commands.execute(OPEN_RUN, run),
    stop: (run) => stop(api, run),
    chooseFolder: () => void chooseFolder(runs, files),
  });
  app.shell.add(panel, "left", { rank: 250 });
  restorer?.add(panel, panel.id);

  const showPanel = () => {
    app.shell.activateById(panel.id);
    panel.activate();
  };
  app.commands.addCommand(SHOW_RUNS, { label: "Show Workflow Runs", execute: showPanel });
  palette?.addItem({ command: SHOW_RUNS, category: "Workflow" });
  statusBar?.registerStatusItem(runsPlugin.id, { item: new RunsStatus(runs, showPanel), align: "left", rank: 10 });

  void app.restored.then(() => follow(runs, notebooks, files));
}

function follow(runs: Runs, notebooks: INotebookTracker, files: FileBrowserModel): void {
  const showCurrent = () => {
    const context = notebooks.currentWidget?.context;
    context?.pathChanged.connect(showCurrent);
    runs.showFolder(context ? PathExt.dirname(context.localPath) : local(files, files.path));
  };
  showCurrent();
  notebooks.currentChanged.connect(showCurrent);
  files.pathChanged.connect(() => notebooks.currentWidget ?? showCurrent());
  NotebookActions.executed.connect(() => runs.expectChange());
  window.addEventListener("focus", () => runs.expectChange()); // a run may have started in another window
}

async function stop(api: Api, run: RunAddress): Promise<boolean> {
  try {
    await api.stop(run);
    return true;
  } catch (error) {
    void showErrorMessage("The run was not stopped", messageOf(error));
    return false;
  }
}

async function chooseFolder(runs: Runs, files: FileBrowserModel): Promise<void> {
  const { value } = await FileDialog.getExistingDirectory({ manager: files.manager, title: "Show the runs of" });
  if (value?.[0]) {
    runs.showFolder(local(files, value[0].path));
  }
}

function local(files: FileBrowserModel, path: string): string {
  return files.manager.services.contents.localPath(path);
}
