import { LabIcon } from "@jupyterlab/ui-components";

export const workflowIcon = new LabIcon({
  name: "workflow-magics:fan-out",
  svgstr: `<svg xmlns="http://www.w3.org/2000/svg" width="16" viewBox="0 0 24 24">
    <g class="jp-icon3" fill="#616161">
      <circle cx="4" cy="12" r="3"/><circle cx="20" cy="4" r="2.6"/>
      <circle cx="20" cy="12" r="2.6"/><circle cx="20" cy="20" r="2.6"/>
      <path d="M5 11h6V3h8v2h-6v6h6v2h-6v6h6v2h-8v-8H5z"/>
    </g>
  </svg>`,
});
