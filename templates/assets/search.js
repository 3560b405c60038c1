// Finds pages by name, ours or another library's: for the theme's search, and the index's filter.
(() => {
  const root = new URL("..", document.currentScript.src);
  const element = (tag, properties, ...children) => {
    const made = Object.assign(document.createElement(tag), properties);
    made.append(...children);
    return made;
  };
  let loading;
  const load = () =>
    (loading ??= new Promise((onload) =>
      document.head.append(element("script", { src: new URL("assets/names.js", root), onload })),
    ));

  // `canonical` and `distance` follow opspec/spec/names.py.
  const folded = (word) => word.toLowerCase().replaceAll("_", "");
  const lastPart = (name) => name.slice(name.lastIndexOf(".") + 1);
  function canonical(written) {
    const name = written.split("(")[0].trim();
    for (const [pattern, prefix] of opspecNames.prefixes) {
      const start = new RegExp(`^(?:${pattern})`, "i");
      if (start.test(name)) return name.replace(start, prefix);
    }
    return name;
  }

  function distance(page, name) {
    if (page.name === name) return -1;
    const last = lastPart(name);
    const [word, module] = [folded(last), name.slice(0, -last.length - 1)];
    const found = [];
    for (const [library, names] of Object.entries(page.known ?? {})) {
      for (const listed of names.filter((other) => folded(other).includes(word))) {
        const other = canonical(listed);
        const whole = [other, `${library}.${other}`];
        if (whole.includes(name)) found.push(0);
        else if (whole.some((one) => one.toLowerCase() === name.toLowerCase())) found.push(2);
        else if (module && !opspecNames.modules.includes(module) && other === `Tensor.${last}`) found.push(1);
        else if (folded(lastPart(other)) === word) found.push(lastPart(other) === last ? 3 : 5);
      }
    }
    if (page.name.toLowerCase() === name.toLowerCase()) found.push(2);
    else if (folded(page.name) === word) found.push(4);
    else if (folded(page.name) === word.replace(/[123]d$/, "")) found.push(6);
    return Math.min(...found);
  }

  const otherNames = (page) => Object.values(page.known ?? {}).flat();
  const words = (text) => text.toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? [];
  const humps = (name) => words(`${name} ${name.replace(/([a-z])([A-Z\d])/g, "$1 $2")}`);
  const american = (word) => word.replaceAll("is", "iz");
  const stem = (word) => american(word.replace(/(?<=\w{3})(ing|s)$/, ""));
  const hasAll = (wanted, has) => wanted.every((one) => has.some((w) => american(w).startsWith(one)));

  const WHOLE_NAME = 7; // the rank after every `distance`

  // The pages that have the name, then those with its words in a name, then in their `prose`.
  function find(query, prose) {
    const name = canonical(query.match(/\bE_[A-Z]+\b/)?.[0] ?? query.replace(/^[\s`'"]+|[\s`'":,;]+$/g, ""));
    const word = folded(lastPart(name));
    const wanted = words(name).map(stem);
    const joined = name.toLowerCase().match(/\w+_\w*/g) ?? [];
    if (!wanted.length) return [];
    const rank = (page) => {
      const far = word ? distance(page, name) : Infinity;
      if (far < Infinity) return far;
      const spelled = [page.name, ...otherNames(page), page.about].join(" ").toLowerCase();
      if (!joined.every((part) => spelled.includes(part))) return null;
      if (words(page.name).join(" ") === words(name).join(" ")) return WHOLE_NAME;
      if (hasAll(wanted, words(page.name))) return WHOLE_NAME + 1;
      const names = [page.name, ...otherNames(page)].flatMap(humps);
      if (hasAll(wanted, names)) return WHOLE_NAME + 2;
      const all = [...names, ...words(`${page.category} ${page.about}`)];
      return prose && hasAll(wanted, all) ? WHOLE_NAME + 3 : null;
    };
    const isOther = (page) => folded(page.name) !== word;
    return opspecNames.pages
      .map((page) => ({ ...page, rank: rank(page) }))
      .filter((page) => page.rank !== null)
      .sort((a, b) => a.rank - b.rank || isOther(a) - isOther(b) || a.name.length - b.name.length);
  }

  // A site names its pages `page/` or `page.html`, and its links tell which.
  const isFlat = [...document.links].some(
    (link) => link.href.startsWith(root.href) && /^(?!file:)[^#]*\.html$/.test(link.getAttribute("href")),
  );
  const ending = isFlat ? ".html" : location.protocol === "file:" ? "/index.html" : "/";
  const address = (page) => new URL(page.page + ending, root).href;

  function result(page, query) {
    const word = folded(lastPart(canonical(query)));
    const theirs = otherNames(page).filter((name) => folded(name).includes(word));
    const also = theirs.length ? ` Known as ${theirs.slice(0, 4).join(", ")}.` : "";
    const text = [element("h1", {}, page.name), element("p", {}, page.about + also)];
    const article = element("article", { className: "md-search-result__article md-typeset" }, ...text);
    article.dataset.mdScore = page.rank <= WHOLE_NAME ? "1e300" : "1e200"; // Enter opens the highest
    const link = element("a", { className: "md-search-result__link", href: address(page) }, article);
    return element("li", { className: "md-search-result__item" }, link);
  }

  // The theme searches prose, and ranks a name as it would any word. These come before its results.
  const named = element("ol", { className: "md-search-result__list opspec-named" });
  const MOST_NAMED = 6;
  async function showNamed(input) {
    await load();
    const pages = find(input.value, false).slice(0, MOST_NAMED);
    named.replaceChildren(...pages.map((page) => result(page, input.value)));
  }

  const results = document.querySelector('[data-md-component="search-result"]');
  if (results) {
    const input = document.querySelector('[data-md-component="search-query"]');
    const theirs = results.lastElementChild;
    results.firstElementChild.after(named);
    for (const kind of ["input", "focus"]) input.addEventListener(kind, () => showNamed(input));
    input.form.addEventListener("reset", () => named.replaceChildren());
    if (input.value) showNamed(input);
    const hideRepeats = new MutationObserver(() => {
      const shown = [...named.querySelectorAll("a")].map((link) => link.pathname);
      for (const item of theirs.children) item.hidden = shown.includes(item.querySelector("a").pathname);
    });
    for (const list of [named, theirs]) hideRepeats.observe(list, { childList: true });
    // From disk the theme's own search cannot start, and it hides the box. Names still work.
    if (location.protocol === "file:") {
      const box = input.closest(".md-search");
      const toggle = document.querySelector("#__search");
      box.hidden = false;
      new MutationObserver(() => (box.hidden &&= false)).observe(box, { attributes: true });
      results.firstElementChild.textContent = "From disk, only names are searched";
      input.addEventListener("focus", () => (toggle.checked = true));
      input.form.addEventListener("submit", (event) => {
        event.preventDefault();
        named.querySelector("a")?.click();
      });
    }
  }

  // Zensical's search is a dialog in a shadow root, which no style sheet of ours reaches.
  const DIALOG_STYLE = `
    .opspec-named { margin: 8px 10px 0; padding: 0; list-style: none }
    .opspec-named a { display: block; padding: 8px; border-radius: 8px; color: inherit; text-decoration: none }
    .opspec-named a:hover, .opspec-named[data-chosen] li:first-child a { background: #8882 }
    .opspec-named[data-chosen]:has(li) ~ * [aria-selected]:not(:hover)::before { opacity: 0 }
    .opspec-named h1 { margin: 0; font-size: 14px }
    .opspec-named p { margin: 4px 0 0; font-size: 13px }`;
  const dialogInput = (event) => {
    const [target] = event.composedPath();
    return target.matches?.('dialog input[name="search"]') ? target : null;
  };
  document.addEventListener("input", (event) => {
    const input = dialogInput(event);
    const list = input?.closest("dialog").querySelector('[role="listbox"]')?.parentElement;
    if (!list) return;
    if (!named.isConnected) list.prepend(element("style", {}, DIALOG_STYLE), named);
    named.dataset.chosen = "";
    showNamed(input);
  });
  const chooseInDialog = (event) => {
    if (!dialogInput(event)) return;
    if (event.key.startsWith("Arrow")) delete named.dataset.chosen; // the reader picks among theirs
    const first = event.key === "Enter" && "chosen" in named.dataset && named.querySelector("a");
    if (first) {
      event.stopPropagation();
      first.click();
    }
  };
  window.addEventListener("keydown", chooseInDialog, true);

  // Without scripts the index's form stays hidden.
  for (const form of document.querySelectorAll(".opspec-filter")) {
    const groups = [...document.querySelectorAll(".opspec-group")];
    const rows = new Map();
    for (const group of groups) {
      for (const one of group.querySelectorAll("tbody tr")) rows.set(one.cells[0].textContent, one);
    }
    // Words rank the ops, so their matches are one list in place of the categories.
    const matches = element("tbody");
    const head = groups[0].querySelector("thead").cloneNode(true);
    const list = element("div", { className: "opspec-group", hidden: true }, element("table", {}, head, matches));
    form.after(list);
    const row = (page) => {
      if (page.category) return rows.get(page.name).cloneNode(true);
      const link = element("a", { href: address(page) }, element("code", {}, page.name));
      return element("tr", {}, element("td", {}, link), element("td", {}, page.about));
    };
    const apply = async () => {
      const isAsked = () => form.elements.words.value.trim();
      if (isAsked() && !window.opspecNames) await load();
      const category = form.elements.category.value;
      const isChosen = (one) => !category || category === one;
      // A network or an error code is listed only for its whole name.
      const isListed = (page) => isChosen(page.category) && (page.category || page.rank <= WHOLE_NAME);
      const found = isAsked() ? find(isAsked(), true).filter(isListed) : [];
      matches.replaceChildren(...found.map(row));
      list.hidden = !found.length;
      let shown = found.length;
      for (const group of groups) {
        group.hidden = Boolean(isAsked()) || !isChosen(group.dataset.category);
        if (!group.hidden) shown += group.querySelectorAll("tbody tr").length;
      }
      const noun = found.every((page) => page.category) ? "op" : "page";
      form.querySelector("output").value = `${shown || "No"} ${noun}${shown === 1 ? "" : "s"}`;
    };
    form.addEventListener("input", apply);
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      matches.querySelector("a")?.click();
    });
    window.addEventListener("pageshow", apply); // going back restores what was typed
    form.hidden = false;
    load();
    apply();
  }
})();
