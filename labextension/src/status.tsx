/** The status bar's item: children running, and today's spend. */

import { VDomRenderer } from "@jupyterlab/ui-components";
import * as React from "react";

import { workflowIcon } from "./icon";
import { Runs } from "./runs";

export class RunsStatus extends VDomRenderer<Runs> {
  constructor(
    runs: Runs,
    private readonly showPanel: () => void,
  ) {
    super(runs);
  }

  protected render(): JSX.Element | null {
    const { listing } = this.model;
    if (!listing || !(listing.total || listing.today.runs)) {
      return null;
    }
    return (
      <button className="wm-status" title={listing.today.basis} onClick={this.showPanel}>
        <workflowIcon.react tag="span" width="14px" />
        {listing.waiting > 0 && <b>{listing.waiting.toLocaleString()} waiting for approval ·</b>}
        {listing.children.toLocaleString()} running · {listing.today.figure}
      </button>
    );
  }
}
