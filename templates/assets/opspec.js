// What every page needs beside its theme. search.js follows it in the same file.
(() => {
  // From disk there is no server to answer a folder's address with its index.html.
  if (location.protocol === "file:") {
    const complete = (link) => {
      const address = new URL(link.getAttribute("href"), location);
      if (address.protocol !== "file:" || !address.pathname.endsWith("/")) return;
      address.pathname += "index.html";
      link.setAttribute("href", address);
    };
    document.querySelectorAll("a[href]").forEach(complete);
  }

  // Copying a session gives its commands, without prompts or output.
  function commands(session) {
    const kept = [];
    let last = ""; // the prompt of the line before, if that was part of a command
    for (const line of session.split("\n")) {
      const [, prompt = "", rest] = line.match(/^(?:(\$|>>>|\.\.\.)(?: |$))?(.*)/);
      const goesOn = last === "$" ? kept.at(-1).endsWith("\\") : last && prompt === "...";
      if (!goesOn && last === "..." && /^\s/.test(kept.at(-1))) kept.push(""); // ends a block
      if (goesOn && last === "$") kept.push(line);
      else if (goesOn || prompt === "$" || prompt === ">>>") {
        if (rest || last === "...") kept.push(rest);
        last = rest ? prompt : "";
      } else last = "";
    }
    return kept.join("\n");
  }
  document.addEventListener(
    "click",
    ({ target }) => {
      const button = target.closest?.("[data-clipboard-target]");
      const code = button && document.querySelector(button.dataset.clipboardTarget);
      if (code?.querySelector(".gp")) button.dataset.clipboardText = commands(code.textContent);
    },
    true,
  );

  // On a phone, a table that is too wide becomes a list of its rows.
  const phone = matchMedia("(max-width: 45em)");
  function fitTables() {
    const article = document.querySelector("article");
    const tables = [...document.querySelectorAll("article table:not([class])")];
    for (const table of tables) delete table.dataset.stacked;
    const isWide = (table) => table.tHead?.offsetWidth > article.clientWidth;
    for (const table of phone.matches ? tables.filter(isWide) : []) {
      const heads = [...table.tHead.rows[0].cells].map((cell) => cell.textContent);
      for (const cell of table.querySelectorAll("td")) cell.dataset.head = heads[cell.cellIndex];
      table.dataset.stacked = "";
    }
  }

  // So does a plan's printed table, whose lines then break between columns and not inside a number.
  const printed = [...document.querySelectorAll("article pre > code")]
    .map((code) => ({ code, text: code.textContent }))
    .filter(({ text }) => text.startsWith("Network: "));
  function fitPrinted() {
    const span = (...children) => {
      const made = document.createElement("span");
      made.append(...children);
      return made;
    };
    for (const { code, text } of printed) {
      const lines = text.trimEnd().split("\n");
      code.classList.toggle("opspec-wrapped", phone.matches);
      code.replaceChildren(text);
      if (!phone.matches) continue;
      const cells = (line) => line.split(/(?<=\w.*  )(?=\S)/).map((cell) => span(cell.trimEnd(), "  "));
      const row = (line) => (/^─+$/.test(line) ? document.createElement("hr") : span(...cells(line)));
      code.replaceChildren(...lines.map(row));
    }
  }

  const fit = () => [fitTables(), fitPrinted()];
  phone.addEventListener("change", fit);
  fit();

  // A diagram that scrolls starts at its input.
  for (const diagram of document.querySelectorAll(".opspec-diagram")) {
    const input = diagram.querySelector(".port")?.getBoundingClientRect();
    if (input) diagram.scrollLeft = input.left + input.width / 2 - innerWidth / 2;
  }

  // A closed drawer takes no focus, so its button must.
  const drawer = document.querySelector('.md-header__button[for="__drawer"]');
  if (drawer) Object.assign(drawer, { tabIndex: 0, role: "button", ariaLabel: "Navigation" });

  // A server puts this before the script while a spec is broken.
  if (window.opspecReport) {
    const report = Object.assign(document.createElement("div"), { className: "opspec-report" });
    report.role = "alert";
    report.append(
      "Until this is mended, the pages that it affects stay as they were.",
      Object.assign(document.createElement("pre"), { textContent: window.opspecReport }),
    );
    (document.querySelector("article") ?? document.body).prepend(report);
  }
})();
