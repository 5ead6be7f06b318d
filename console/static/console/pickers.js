// A textarea cannot have a datalist, so each one with `data-list` gets a box that adds a line to it.

for (const lines of document.querySelectorAll("textarea[data-list]:enabled")) {
  const picker = document.createElement("input");
  picker.setAttribute("list", lines.dataset.list);
  picker.placeholder = document.getElementById(lines.dataset.list).dataset.prompt;
  picker.className = "line-picker";
  picker.autocomplete = "off";
  const add = () => {
    const all = [...lines.value.split("\n"), picker.value].map((line) => line.trim());
    lines.value = [...new Set(all.filter(Boolean))].join("\n");
    picker.value = "";
  };
  picker.addEventListener("change", add);
  picker.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault();
    add();
  });
  lines.after(picker);
}
