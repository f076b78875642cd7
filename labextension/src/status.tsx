/** The status bar's item: a store's children running, today's spend, and what is left of an allowance. */

import { VDomRenderer } from "@jupyterlab/ui-components";
import * as React from "react";

import { Listing } from "./api";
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
    const { allowance } = this.model;
    const listing = this.model.listing?.total || this.model.listing?.today.runs ? this.model.listing : null;
    if (!listing && !allowance) {
      return null;
    }
    const basis = [listing && `In /${listing.store}: ${listing.today.basis}`, allowance?.basis].filter(Boolean);
    return (
      <button className="wm-status" title={basis.join("\n")} onClick={this.showPanel}>
        <workflowIcon.react tag="span" width="14px" />
        {listing && <Figures listing={listing} hasAllowance={!!allowance} />}
        {allowance && <span>{`${listing ? " · " : ""}${allowance.figure}`}</span>}
      </button>
    );
  }
}

/** Parts give way as the window narrows, first the `spare` and then the `minor`. The panel has them all. */
function Figures({ listing, hasAllowance }: { listing: Listing; hasAllowance: boolean }): JSX.Element {
  const { store, waiting, children, today } = listing;
  return (
    <>
      <span className="wm-status-store">
        <bdi>/{store.replace(/(.)\/workflow-runs$/, "$1")}</bdi>
      </span>
      {waiting > 0 && (
        <b>
          {` · ${waiting.toLocaleString()} waiting`}
          <span className="wm-status-spare"> for you</span>
        </b>
      )}
      <span
        className={children ? "wm-status-minor" : "wm-status-spare"}
      >{` · ${children.toLocaleString()} running`}</span>
      <span className={hasAllowance ? "wm-status-minor" : ""}>
        {` · ${[today.figure, today.held].filter(Boolean).join(" · ")}`}
      </span>
    </>
  );
}
