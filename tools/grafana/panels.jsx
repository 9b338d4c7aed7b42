// Stand-ins for Grafana's panel plugins, which npm lacks. Each hands the frames to the component
// of @grafana/ui that does the drawing. State timelines have no such component.
const React = require("react");
const data = require("@grafana/data");
const ui = require("@grafana/ui");
const { TableNG } = require("@grafana/ui/unstable");
const { theme } = require("./queries.js");

const LINES = { drawStyle: "line", lineWidth: 1, showPoints: "auto", pointSize: 5, fillOpacity: 0 };

/** The panel's field settings, over its plugin's defaults. */
export function fieldConfigOf({ type, fieldConfig }) {
  const { defaults, overrides = [] } = structuredClone(fieldConfig);
  for (const step of defaults.thresholds?.steps ?? []) step.value ??= -Infinity;
  const isGraph = type === "timeseries";
  const color = { mode: isGraph ? "palette-classic" : "thresholds" };
  const custom = { ...(isGraph && LINES), ...defaults.custom };
  return { defaults: { color, ...defaults, custom }, overrides };
}

export function reduced({ panel, frames, session }) {
  return data.getFieldDisplayValues({
    data: frames,
    reduceOptions: panel.options.reduceOptions,
    fieldConfig: fieldConfigOf(panel),
    replaceVariables: session.replace,
    theme,
  });
}

function Stat(props) {
  const { width, height, panel } = props;
  const [{ display }] = reduced(props);
  const textMode = panel.options.textMode === "name" ? "name" : "value";
  const modes = { textMode, colorMode: "value", graphMode: "none", justifyMode: "auto" };
  return <ui.BigValue {...{ width, height, theme, ...modes }} value={display} />;
}

function Bars(props) {
  const { options } = props.panel;
  const bar = ({ value, width, height, alignmentFactors }) => (
    <ui.BarGauge
      {...{ ...options, width, height, theme, alignmentFactors }}
      value={value.display}
      field={value.field}
      display={value.view?.getFieldDisplayProcessor(value.colIndex)}
      valueDisplayMode={options.valueMode}
    />
  );
  return (
    <ui.VizRepeater
      {...{ ...options, width: props.width, height: props.height, source: props.frames }}
      getValues={() => reduced(props)}
      getAlignmentFactors={data.getDisplayValueAlignmentFactors}
      renderValue={bar}
      renderCounter={0}
      itemSpacing={4}
    />
  );
}

function Graph({ panel, frames, session, width, height }) {
  const legend = { ...panel.options.legend, displayMode: "list", placement: "bottom", calcs: [] };
  const time = { timeRange: session.range, timeZone: "utc" };
  return <ui.TimeSeries {...{ frames, width, height, legend, ...time }} options={panel.options} />;
}

function Table({ frames, width, height }) {
  return <TableNG {...{ width, height }} data={frames[0]} cellHeight="sm" enablePagination />;
}

/** Our own drawing, with Grafana's values and colours. */
function Lanes({ frames, session, height }) {
  const { from, to } = session.range;
  const share = (milliseconds) => `${(100 * milliseconds) / (to - from)}%`;
  return frames.map(({ fields: [time, value] }, lane) => (
    <div key={lane} style={{ display: "flex", height: Math.min(24, height / frames.length) }}>
      <small style={{ width: 360, whiteSpace: "nowrap", overflow: "hidden" }}>{value.state.displayName}</small>
      <svg shapeRendering="crispEdges" style={{ flex: 1, height: "85%" }}>
        {time.values.map((at, row) => (
          <rect
            key={at}
            x={share(at - from)}
            width={share(time.config.interval)}
            height="100%"
            fill={value.display(value.values[row]).color}
          />
        ))}
      </svg>
    </div>
  ));
}

const KINDS = { stat: Stat, bargauge: Bars, timeseries: Graph, table: Table, "state-timeline": Lanes };

export function Panel(props) {
  const { panel, frames } = props;
  const Kind = KINDS[panel.type];
  const empty = <p style={{ textAlign: "center" }}>{panel.fieldConfig.defaults.noValue ?? "No data"}</p>;
  return (
    <ui.PanelChrome
      {...{ width: props.width, height: props.height, title: panel.title }}
      padding={Kind === Table || Kind === Stat ? "none" : "md"}
    >
      {(width, height) =>
        frames.length || Kind === Stat ? <Kind {...{ ...props, width, height }} /> : empty
      }
    </ui.PanelChrome>
  );
}
