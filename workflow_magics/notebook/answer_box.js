// Enter sends the answer, and Shift+Enter begins a new line.

function render({ model, el }) {
  const box = Object.assign(document.createElement("textarea"), { value: model.get("draft"), placeholder: "Your answer", rows: 2 });
  box.setAttribute("aria-label", "Your answer");
  box.style.cssText = `display:block;box-sizing:border-box;width:100%;padding:4px 8px;font:inherit;font-size:13px;resize:vertical;
    border:1px solid var(--jp-border-color1, #999);background:var(--jp-layout-color1, Field);color:var(--jp-ui-font-color1, FieldText)`;
  const button = Object.assign(document.createElement("button"), { textContent: "Answer", className: "jupyter-button mod-primary" });
  button.style.cssText = "min-width:104px;height:28px;margin:8px 0 0";

  const send = () => (box.value.trim() ? model.send({ typed: box.value }) : box.focus());
  button.onclick = send;
  box.onkeydown = (event) => {
    event.stopPropagation(); // or the notebook would take its own shortcuts
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
      event.preventDefault();
      send();
    }
  };
  model.on("comm_live_update", () => {
    box.disabled = button.disabled = true;
    button.textContent = "The kernel has gone";
    button.classList.remove("mod-primary");
  });
  el.dataset.lmSuppressShortcuts = "true";
  el.append(box, button);
}

export default { render };
