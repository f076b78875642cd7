/** The budget form. Its fields, their checks and the new flags line all come from the server. */

import { Dialog } from "@jupyterlab/apputils";
import { ICellModel } from "@jupyterlab/cells";
import { VDomModel, VDomRenderer } from "@jupyterlab/ui-components";
import * as React from "react";

import { Api, BudgetEdit, Field, messageOf } from "./api";

export async function editBudget(api: Api, cell: ICellModel): Promise<void> {
  const source = cell.sharedModel.getSource();
  const draft = new Draft(api, source, await api.budget(source, {}));
  const { button } = await new BudgetDialog(draft).launch();
  const { before, after } = draft.edit;
  if (!button.accept || after === before) {
    return;
  }
  if (cell.isDisposed || !cell.sharedModel.getSource().startsWith(before)) {
    throw new Error("The cell's flags changed while the form was open, so they were left alone. Open it again.");
  }
  cell.sharedModel.updateSource(0, before.length, after);
}

class Draft extends VDomModel {
  failure = "";
  private readonly values: Record<string, string> = {};
  private latestCheck = 0;

  constructor(
    private readonly api: Api,
    private readonly source: string,
    public edit: BudgetEdit,
  ) {
    super();
  }

  set(name: string, value: string): void {
    this.values[name] = value;
    void this.check();
  }

  /** Whether the values are valid, and still the latest. */
  async check(): Promise<boolean> {
    const check = ++this.latestCheck;
    const outcome = await this.api.budget(this.source, this.values).then(
      (edit) => ({ edit, failure: "" }),
      (error) => ({ failure: messageOf(error) }),
    );
    if (check !== this.latestCheck) {
      return false;
    }
    Object.assign(this, outcome);
    this.stateChanged.emit();
    return !this.failure && this.edit.fields.every((field) => !field.problem);
  }
}

class BudgetDialog extends Dialog<void> {
  constructor(private readonly draft: Draft) {
    super({
      title: "Workflow budget",
      body: new BudgetForm(draft),
      focusNodeSelector: "input",
      buttons: [Dialog.cancelButton(), Dialog.okButton({ label: "Apply" })],
    });
    this.addClass("wm-budget-dialog");
  }

  /** Apply waits for the server's word on exactly what was typed, and stays open if that is no. */
  override resolve(index?: number): void {
    if (index === 0) {
      super.resolve(index);
      return;
    }
    void this.draft.check().then((valid) => {
      if (valid) {
        super.resolve(index);
      } else {
        const wrong = this.draft.edit.fields.findIndex((field) => field.problem);
        this.node.querySelectorAll("input")[wrong]?.focus();
      }
    });
  }
}

class BudgetForm extends VDomRenderer<Draft> {
  protected render(): JSX.Element {
    const { edit, failure } = this.model;
    return (
      <div className="wm-budget">
        <p>Leave a field empty for its default. A time is like 30s or 10m, and $name is a notebook variable.</p>
        {edit.note && <p>{edit.note}</p>}
        <div className="wm-budget-fields">{edit.fields.map((field) => this.field(field))}</div>
        <output aria-label="The new flags line">{unbroken(edit.after.trim())}</output>
        <p role="alert" className="wm-budget-problem">
          {failure}
        </p>
      </div>
    );
  }

  private field({ name, flag, shape, help, value, problem }: Field): JSX.Element {
    const id = `wm-budget-${name}`;
    return (
      <React.Fragment key={name}>
        <label htmlFor={id}>{flag}</label>
        <input
          id={id}
          defaultValue={value}
          placeholder={shape}
          autoComplete="off"
          spellCheck={false}
          aria-invalid={!!problem}
          aria-describedby={`${id}-help`}
          onChange={(event) => this.model.set(name, event.target.value)}
        />
        <span id={`${id}-help`} aria-live="polite" className={problem ? "wm-budget-problem" : ""}>
          {problem ? `✕ ${problem}` : help}
        </span>
      </React.Fragment>
    );
  }
}

/** Each word in a box of its own, or a line could break between the two dashes of a flag. */
function unbroken(line: string): React.ReactNode[] {
  return line.split(/(\s+)/).map((part, index) => (part.trim() ? <span key={index}>{part}</span> : part));
}
