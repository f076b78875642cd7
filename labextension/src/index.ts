import { cellsPlugin } from "./cells-plugin";
import { runsPlugin } from "./runs-plugin";
import { viewerPlugin } from "./viewer-plugin";

export default [runsPlugin, viewerPlugin, cellsPlugin];
