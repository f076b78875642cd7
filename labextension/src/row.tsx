/** One run in the panel. */

import * as React from "react";

import { Progress, Question, Row } from "./api";

// As on the report's card.
const GLYPHS: Record<string, string> = {
  running: "◔",
  completed: "✓",
  blocked: "⊘",
  cancelled: "■",
  interrupted: "■",
  error: "✕",
};

// So that the second half of a double click cannot answer a question that nobody has read.
const UNREAD_MS = 500;

interface Props {
  row: Row;
  open: () => void;
  /** Resolves to whether the request was made. */
  stop: () => Promise<boolean>;
  answer: (question: number, approved: boolean) => Promise<boolean>;
}

export function RunRow({ row, open, stop, answer }: Props): JSX.Element {
  const opener = React.useRef<HTMLButtonElement>(null);
  const [asked, setAsked] = React.useState(false);
  const live = row.status === "running";

  const askToStop = async () => {
    opener.current?.focus(); // the button is about to go, and would take the keyboard's place with it
    setAsked(true);
    setAsked(await stop());
  };

  return (
    <li className="wm-run" data-status={row.status} data-waiting={!!row.question}>
      <button className="wm-run-open" ref={opener} title={`${row.name}\n${row.id}`} onClick={open}>
        <span className="wm-run-line">
          <span className="wm-run-glyph" aria-hidden>
            {row.question ? "‖" : (GLYPHS[row.status] ?? "?")}
          </span>
          <span className="wm-run-name">{row.name}</span> {!live && <Started at={row.started_at} />}
        </span>{" "}
        {row.progress && <Bar {...row.progress} />}
        <span className="wm-run-detail">
          <b>{live && asked ? "stopping" : row.ending}</b> · {unbroken(row.calls)}
        </span>{" "}
        <span className="wm-run-detail">
          {row.spend} {row.badge && <span className="wm-run-badge">{row.badge}</span>}
        </span>
      </button>
      {live && !asked && (
        <button className="wm-run-stop" aria-label={`Stop ${row.name}`} onClick={() => void askToStop()}>
          Stop
        </button>
      )}
      {row.question && <Approval key={row.question.number} question={row.question} answer={answer} />}
    </li>
  );
}

function Bar({ share, done, outlook, warning }: Progress): JSX.Element {
  return (
    <span className="wm-run-detail">
      <span className="wm-run-bar" aria-hidden>
        <span style={{ width: `${100 * share}%` }} />
      </span>
      <b>{done}</b>{" "}
      {outlook.split(" · ").map((estimate) => (
        <span className="wm-run-estimate" key={estimate}>
          {estimate}{" "}
        </span>
      ))}
      {warning && <b className="wm-run-warning">⚠ {warning}</b>}{" "}
    </span>
  );
}

function Approval({ question, answer }: { question: Question; answer: Props["answer"] }): JSX.Element {
  const [open, setOpen] = React.useState(false);
  React.useEffect(() => {
    const timer = setTimeout(() => setOpen(true), UNREAD_MS);
    return () => clearTimeout(timer);
  }, []);
  const send = async (approved: boolean) => {
    setOpen(false);
    setOpen(!(await answer(question.number, approved)));
  };
  return (
    <div className="wm-approval" role="group" aria-label="Approval">
      <p tabIndex={0}>{question.body}</p>
      {question.ending && <p>{question.ending.trim()}</p>}
      <button className="wm-approve" disabled={!open} onClick={() => void send(true)}>
        Approve
      </button>
      <button disabled={!open} onClick={() => void send(false)}>
        Reject
      </button>
      {question.more > 0 && <span>{question.more.toLocaleString()} more after this</span>}
    </div>
  );
}

/** A narrow panel must not part a number from what it counts. */
function unbroken(counts: string): string {
  return counts.replace(/(\d) /g, "$1\u00a0");
}

function Started({ at }: { at: string | null }): JSX.Element | null {
  if (!at) {
    return null;
  }
  const date = new Date(at);
  const shown =
    date.toDateString() === new Date().toDateString()
      ? date.toLocaleTimeString([], { timeStyle: "short" })
      : date.toLocaleDateString([], { dateStyle: "medium" });
  return <time dateTime={at}>{shown}</time>;
}
