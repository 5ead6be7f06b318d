// The second click of a double click may land on the next page, where another button can be under
// the pointer: "Switch on" takes the place of "Stop this agent". So it sends no form.

document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button")?.form) event.preventDefault();
});
