{
  "name": "flow",
  "args": {"folder": {"type": "string", "default": "src"}},
  "concurrency": 16,
  "budget": {"maxUSD": 5},
  "phases": [
    {"id": "scout", "agent": "scout", "task": "List the files in {args.folder}", "output": "json", "context": ["notes.txt"]},
    {"id": "audit", "type": "map", "over": "{steps.scout.json}", "as": "file", "task": "Audit {file}", "concurrency": 2},
    {"id": "views", "type": "parallel", "branches": [{"task": "For"}, {"task": "Against", "agent": "critic"}]},
    {"id": "sum", "type": "reduce", "from": ["audit", "views"], "task": "Rank these"},
    {"id": "tree", "type": "reduce", "from": ["audit", "views"], "task": "Merge", "reduceStrategy": "tree", "batchSize": 2},
    {"id": "polish", "type": "loop", "task": "Round {loop.iteration}: {loop.lastOutput} {reflexion}", "until": "{loop.iteration} >= 2", "reflexion": true},
    {"id": "best", "type": "tournament", "task": "Name it", "judge": "Short"},
    {"id": "blend", "type": "tournament", "task": "Describe it", "variants": 2, "mode": "aggregate"},
    {"id": "first", "type": "race", "branches": [{"task": "This way"}, {"task": "That way"}]},
    {"id": "scored", "task": "Score it", "output": "json", "expect": {"type": "object", "properties": {"score": {"type": "integer"}}, "required": ["score"]}, "retry": {"max": 1}},
    {"id": "review", "type": "gate", "task": "Is {steps.best.output} good?"},
    {"id": "free", "type": "gate", "eval": ["{args.folder} == src"], "task": "Not asked"},
    {"id": "pid", "type": "script", "run": "echo $$", "cache": {"scope": "cross-run"}},
    {"id": "watch", "task": "Explain {steps.pid.output}", "cache": {"scope": "cross-run", "fingerprint": ["file:notes.txt"]}},
    {"id": "never", "task": "Not asked", "when": "{args.folder} == other"},
    {"id": "saved", "type": "flow", "use": "inner", "with": {"topic": "tides"}},
    {"id": "inline", "type": "flow", "def": {"name": "inline", "phases": [{"id": "a", "task": "Inline"}]}},
    {"id": "grown", "type": "expand", "expandMode": "graft", "def": {"name": "grown", "phases": [{"id": "a", "task": "Grafted"}]}},
    {"id": "end", "task": "Conclude {steps.sum.output} {steps.first.output} {steps.saved.output}", "dependsOn": ["review"], "final": true}
  ]
}
