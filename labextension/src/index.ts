import { cellsPlugin } from "./cells-plugin";
import { reloadsPlugin } from "./reloads-plugin";
import { runsPlugin } from "./runs-plugin";
import { viewerPlugin } from "./viewer-plugin";

export default [runsPlugin, viewerPlugin, cellsPlugin, reloadsPlugin];
