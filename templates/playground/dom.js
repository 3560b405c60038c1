// Every text reaches the page through here: as text, or as markup with nothing that acts or loads.
import purify from "dompurify";

const REFERENCE = new URL("..", import.meta.url);
const PAGE = /^((?:\.\.\/)?\w[\w/-]*)\.md(#[\w-]*)?$/;
const PROSE = `a blockquote br code dd details div dl dt em figure h1 h2 h3 h4 h5 h6 hr li ol p pre
  span strong sub summary sup table tbody td th thead tr ul`.split(/\s+/);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child));
  return made;
}

export function button(label, onclick, properties) {
  return element("button", { type: "button", onclick, ...properties }, label);
}

export function withCode(text) {
  return text.split("`").map((part, index) => (index % 2 ? element("code", {}, part) : part));
}

export function note(text) {
  return element("p", { className: "pg-note" }, ...withCode(text));
}

// A spec's page, whose links to other pages are written as from reference/ops/.
export function prose(html, diagrams = []) {
  const content = purify.sanitize(html, {
    ALLOWED_TAGS: PROSE,
    ALLOWED_ATTR: ["href", "data-diagram"],
    ALLOW_DATA_ATTR: false,
    ALLOW_ARIA_ATTR: false,
    RETURN_DOM_FRAGMENT: true,
  });
  linkPages(content);
  diagrams.forEach((svg, index) => content.querySelector(`[data-diagram="${index}"]`)?.replaceWith(drawing(svg)));
  for (const table of content.querySelectorAll("table")) {
    const scroller = element("div", { className: "pg-scroll" });
    table.replaceWith(scroller);
    scroller.append(table);
    table.className = "pg-table";
  }
  return element("div", { className: "pg-prose" }, content);
}

// A drawing of opspec's, in which every label is escaped.
export function drawing(svg) {
  const parsed = new DOMParser().parseFromString(svg, "image/svg+xml").documentElement;
  linkPages(parsed);
  return element("div", { className: "pg-scroll pg-drawing", tabIndex: 0 }, parsed);
}

// Links to the reference open beside the text that is being written. Any other becomes its words.
function linkPages(content) {
  for (const link of content.querySelectorAll("a")) {
    const [, page, anchor = ""] = link.getAttribute("href")?.match(PAGE) ?? [];
    if (page) {
      link.setAttribute("href", pageAddress(page.startsWith("../") ? page.slice(3) : `ops/${page}`) + anchor);
      link.setAttribute("target", "_blank");
    } else link.replaceWith(...link.childNodes);
  }
}

function pageAddress(page) {
  const isFlat = /(?<!\/index)\.html$/.test(location.pathname);
  return new URL(isFlat ? `${page}.html` : `${page}/`.replace(/\bindex\/$/, ""), REFERENCE).href;
}

export function tabs(label, names, onSelect) {
  const buttons = names.map((name) => button(name, () => select(name), { role: "tab" }));
  const list = element("div", { className: "pg-tabs", role: "tablist", ariaLabel: label }, ...buttons);
  function select(name) {
    for (const tab of buttons) {
      tab.ariaSelected = tab.textContent === name;
      tab.tabIndex = tab.textContent === name ? 0 : -1;
    }
    onSelect(name);
  }
  list.onkeydown = ({ key, target }) => {
    const step = { ArrowRight: 1, ArrowLeft: -1 }[key];
    const next = step && buttons.at((buttons.indexOf(target) + step) % buttons.length);
    next?.focus();
    next?.click();
  };
  return { list, select };
}

// Whatever the theme, and however it switches, light text means a dark page.
export function followTheme(root) {
  const update = () => {
    const [red, green, blue] = getComputedStyle(document.body).color.match(/[\d.]+/g).map(Number);
    root.style.colorScheme = red + green + blue > 384 ? "dark" : "light";
  };
  const observer = new MutationObserver(update);
  for (const node of [document.documentElement, document.body]) {
    observer.observe(node, { attributes: true });
  }
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", update);
  update();
}
