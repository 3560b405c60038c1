// Filters the op index by words and by category. Without scripts the form stays hidden.
for (const form of document.querySelectorAll(".opspec-filter")) {
  const apply = () => {
    const words = form.elements.words.value.toLowerCase().split(/\s+/);
    const category = form.elements.category.value;
    let shown = 0;
    for (const group of document.querySelectorAll(".opspec-group")) {
      const before = shown;
      const chosen = !category || category === group.dataset.category;
      for (const row of group.querySelectorAll("tbody tr")) {
        const text = `${group.dataset.category} ${row.textContent}`.toLowerCase();
        row.hidden = !(chosen && words.every((word) => text.includes(word)));
        if (!row.hidden) shown += 1;
      }
      group.hidden = shown === before;
    }
    form.querySelector("output").value = shown === 1 ? "1 op" : `${shown || "No"} ops`;
  };
  form.addEventListener("input", apply);
  form.addEventListener("submit", (event) => event.preventDefault());
  window.addEventListener("pageshow", apply); // going back restores what was typed
  form.hidden = false;
  apply();
}
