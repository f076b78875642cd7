/** The runs of one folder, kept current for the panel and the status bar. */

import { VDomModel } from "@jupyterlab/ui-components";
import { Poll } from "@lumino/polling";

import { Allowance, Api, Found, Listing, messageOf, midnight } from "./api";

const PAGE = 50;
const PANEL_MS = 1000;
const STATUS_BAR_MS = 3000;
const BACKED_OFF_MS = 15_000;

export class Runs extends VDomModel {
  /** A folder that the reader has chosen. It is shown, whichever notebook is active, until they let it go. */
  chosen: string | null = null;
  filter = "";
  listing: Listing | null = null;
  allowance: Allowance | null = null;
  problem = "";
  /** The folder of the notebook in front. */
  followed = "";

  private listedSince = midnight();
  private most = PAGE;
  private panelIsVisible = false;
  private due = false;
  private latestRequest = 0;
  private readonly poll: Poll;

  constructor(
    private readonly api: Api,
    kernelIsBusy: () => boolean,
  ) {
    super();
    // With the panel hidden, nothing is asked unless the status bar has something to count.
    const wanted = () =>
      this.panelIsVisible || this.due || !!this.listing?.live || kernelIsBusy() || this.listedSince !== midnight();
    this.poll = new Poll({
      name: "workflow-magics:runs",
      factory: () => this.fetch(),
      frequency: { interval: STATUS_BAR_MS, max: BACKED_OFF_MS },
      standby: () => (wanted() ? "when-hidden" : true),
    });
  }

  get folder(): string {
    return this.chosen ?? this.followed;
  }

  /** Changes the active notebook's folder, or the chosen one. */
  move(to: { followed: string } | { chosen: string | null }): void {
    const before = this.folder;
    Object.assign(this, to);
    if (this.folder !== before) {
      Object.assign(this, { listing: null, problem: "", most: PAGE });
    }
    this.refresh();
  }

  setFilter(filter: string): void {
    Object.assign(this, { filter, most: PAGE });
    this.refresh();
  }

  showMore(): void {
    this.most += PAGE;
    this.refresh();
  }

  setPanelVisible(visible: boolean): void {
    this.panelIsVisible = visible;
    this.poll.frequency = { ...this.poll.frequency, interval: visible ? PANEL_MS : STATUS_BAR_MS };
    if (visible) {
      this.refresh();
    }
  }

  /** Something may have changed. Look once, at the next tick. */
  expectChange(): void {
    this.due = true;
  }

  refresh(): void {
    this.due = true;
    this.latestRequest++; // an answer on its way is for another folder or filter
    this.stateChanged.emit();
    void this.poll.refresh();
  }

  private async fetch(): Promise<void> {
    const request = ++this.latestRequest;
    const show = (found: Found) => {
      if (request === this.latestRequest) {
        this.listing = "problem" in found ? null : found;
        this.problem = "problem" in found ? found.problem : "";
        this.allowance = found.allowance;
        this.stateChanged.emit();
      }
    };
    this.due = false;
    this.listedSince = midnight();
    try {
      show(await this.api.runs(this.folder, this.followed, this.filter, this.most));
    } catch (error) {
      show({ problem: messageOf(error), allowance: null }); // old figures would pass for current ones
      this.due = true;
      throw error; // so that the poll backs off
    }
  }
}
