// The page that the check opens. `draw` shows a dashboard, and returns what can be read from it.
import "@fontsource/inter/latin-400.css";
import "@fontsource/inter/latin-500.css";

const React = require("react");
const { createRoot } = require("react-dom/client");
const { MemoryRouter } = require("react-router-dom");
const data = require("@grafana/data");
const ui = require("@grafana/ui");
const { Session, theme } = require("./queries.js");
const { Panel, fieldConfigOf, reduced } = require("./panels.jsx");

// Grafana's grid, in pixels.
const [MARGIN, GAP, ROW] = [16, 8, 38];
let root;

function place({ x, y, w, h }) {
  const column = (window.innerWidth - 2 * MARGIN + GAP) / 24;
  const [left, top] = [MARGIN + x * column, MARGIN + y * ROW];
  return { left, top, width: Math.floor(w * column - GAP), height: h * ROW - GAP };
}

function read(shown) {
  const { panel, frames } = shown;
  if (panel.type === "stat") {
    const texts = reduced(shown).map(({ display }) =>
      panel.options.textMode === "name" ? display.title : data.formattedValueToString(display));
    return { texts, links: [] };
  }
  if (panel.type !== "table") {
    return { texts: frames.map(({ fields }) => fields[1].state.displayName), links: [] };
  }
  const cells = (frames[0]?.fields ?? []).flatMap((field) =>
    field.values.map((value, valueRowIndex) => ({
      text: data.formattedValueToString(field.display(value)),
      links: value ? field.getLinks({ valueRowIndex }).map(({ href }) => href) : [],
    })));
  const headings = (frames[0]?.fields ?? []).map((field) => field.state.displayName);
  return { headings, texts: cells.map(({ text }) => text), links: cells.flatMap(({ links }) => links) };
}

/** The texts of a panel's cells and headings that are wider than their room. */
function cutOff(id) {
  const cells = document.querySelectorAll(`#panel-${id} :is([role=gridcell], [role=columnheader])`);
  const tooWide = (cell) =>
    [cell, ...cell.querySelectorAll("*")].some((part) => part.textContent && part.scrollWidth > part.clientWidth + 1 && part.clientWidth);
  return [...new Set([...cells].filter(tooWide).map((cell) => cell.textContent))];
}

function Dashboard({ board, shown }) {
  const bottom = Math.max(...board.panels.map(({ gridPos }) => gridPos.y + gridPos.h));
  return (
    <ui.ThemeContext.Provider value={theme}>
      <MemoryRouter>
        <ui.GlobalStyles />
        <div style={{ height: bottom * ROW + 2 * MARGIN }}>
          {board.panels.map((panel) => {
            const box = place(panel.gridPos);
            return (
              <div key={panel.id} id={`panel-${panel.id}`} style={{ position: "absolute", ...box }}>
                {shown[panel.id] ? <Panel {...shown[panel.id]} {...box} /> : <h5>{panel.title}</h5>}
              </div>
            );
          })}
        </div>
      </MemoryRouter>
    </ui.ThemeContext.Provider>
  );
}

window.draw = async ({ prometheus, board, chosen, from }) => {
  const session = new Session(prometheus, board, chosen, from);
  const [shown, errors, options, marks] = [{}, [], {}, {}];
  const noted = (name, work) => work.catch((error) => void errors.push(`${name}: ${error.message}`));
  for (const spec of board.templating.list.filter(({ type }) => type === "query")) {
    options[spec.name] = await noted(spec.name, session.options(spec));
  }
  for (const annotation of board.annotations.list ?? []) {
    marks[annotation.name] = (await noted(annotation.name, session.marks(annotation)))?.length;
  }
  for (const panel of board.panels.filter(({ type }) => type !== "row")) {
    const asked = session.frames(panel, fieldConfigOf(panel), place(panel.gridPos).width);
    shown[panel.id] = { panel, session, frames: (await noted(panel.title, asked)) ?? [] };
  }
  root?.unmount();
  root = createRoot(document.getElementById("root"));
  await Promise.all(["400", "500"].map((weight) => document.fonts.load(`${weight} 14px Inter`)));
  require("react-dom").flushSync(() => root.render(<Dashboard {...{ board, shown }} />));
  // Tables and graphs measure themselves, and then draw again.
  for (let frame = 0; frame < 10; frame++) await new Promise(requestAnimationFrame);
  const panels = Object.values(shown).map((one) => ({
    title: one.panel.title,
    type: one.panel.type,
    empty: !one.frames.length,
    cut: cutOff(one.panel.id),
    ...read(one),
  }));
  return { panels, errors, options, marks };
};
