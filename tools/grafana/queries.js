// Takes a dashboard from its variables and queries to data frames, with Grafana's own code.
// The packages are loaded with require: their ES modules and CommonJS ones must not be mixed.
const data = require("@grafana/data");
const runtime = require("@grafana/runtime");
const scenes = require("@grafana/scenes");
const { PrometheusDatasource } = require("@grafana/prometheus");
const { lastValueFrom } = require("rxjs");
const { backend, SCRAPE_SECONDS } = require("./backend.js");

export const theme = data.createTheme({ colors: { mode: "dark" } });
const SETTINGS = {
  id: 1,
  uid: "gpufleet-prometheus",
  name: "gpufleet",
  type: "prometheus",
  access: "proxy",
  url: "",
  meta: { id: "prometheus" },
  jsonData: { timeInterval: `${SCRAPE_SECONDS}s`, httpMethod: "POST" },
};

data.standardTransformersRegistry.setInit(() =>
  [...new Set(Object.values(data.standardTransformers))].map((transformation) => ({
    id: transformation.id,
    name: transformation.id,
    transformation,
  })),
);
data.locationUtil.initialize({
  config: { appSubUrl: "" },
  getTimeRangeForUrl: () => ({}),
  getVariablesUrlParams: () => ({}),
});

// In Grafana, each panel plugin lists its properties. Here they are those that the panel sets.
function propertiesOf({ defaults, overrides }) {
  const ids = new Set([
    ...Object.keys(defaults).filter((id) => id !== "custom"),
    ...Object.keys(defaults.custom ?? {}).map((id) => `custom.${id}`),
    ...overrides.flatMap(({ properties }) => properties.map(({ id }) => id)),
  ]);
  return new data.FieldConfigOptionsRegistry(() =>
    [...ids].map((id) => ({
      id,
      name: id,
      path: id.replace("custom.", ""),
      isCustom: id.startsWith("custom."),
      process: data.identityOverrideProcessor,
      shouldApply: (field) => field.type !== "time",
    })),
  );
}

function variable({ name, type, current, multi, includeAll, allValue }, chosen) {
  const value = chosen[name] ?? current?.value ?? "";
  if (type === "textbox") return new scenes.TextBoxVariable({ name, value });
  const state = { name, value, text: value, isMulti: multi, includeAll, allValue };
  return new scenes.CustomVariable(state);
}

/** A dashboard that is open on a time range, with `chosen` in place of its variables' defaults. */
export class Session {
  constructor(prometheus, board, chosen, from) {
    const variables = board.templating.list.map((spec) => variable(spec, chosen));
    const scene = new scenes.EmbeddedScene({
      $timeRange: new scenes.SceneTimeRange({ from: from ?? board.time.from, to: "now" }),
      $variables: new scenes.SceneVariableSet({ variables }),
      body: new scenes.SceneCanvasText({ text: "" }),
    });
    this.range = scene.state.$timeRange.state.value;
    this.replace = (text, scoped, format) =>
      scenes.sceneGraph.interpolate(scene, text, scoped, format);
    const templates = {
      replace: this.replace,
      getVariables: () => [],
      getAdhocFilters: () => [],
      containsTemplate: (text) => text?.includes("$"),
    };
    runtime.setTemplateSrv(templates);
    runtime.setBackendSrv(backend(prometheus));
    runtime.setDataSourceSrv({ getInstanceSettings: () => SETTINGS, get: async () => this.source });
    this.source = new PrometheusDatasource(SETTINGS, templates);
  }

  async options({ query, regex }) {
    const found = await this.source.metricFindQuery(query, { range: this.range });
    const pattern = regex && data.stringToJsRegex(regex);
    return found.map(({ text }) => (pattern ? pattern.exec(text).groups : { text, value: text }));
  }

  async query(targets, maxDataPoints) {
    const step = data.rangeUtil.calculateInterval(this.range, maxDataPoints, `${SCRAPE_SECONDS}s`);
    const request = { app: "dashboard", requestId: "1", timezone: "utc", scopedVars: {} };
    const reply = await lastValueFrom(
      this.source.query({ ...request, ...step, targets, range: this.range, maxDataPoints }),
    );
    if (reply.error) throw new Error(reply.error.message);
    return reply.data;
  }

  async frames(panel, fieldConfig, width) {
    const series = await this.query(panel.targets, panel.maxDataPoints ?? width);
    const steps = panel.transformations ?? [];
    const frames = await lastValueFrom(data.transformDataFrame(steps, series));
    const shown = data.applyFieldOverrides({
      data: frames.filter((frame) => frame.length),
      fieldConfig,
      fieldConfigRegistry: propertiesOf(fieldConfig),
      replaceVariables: this.replace,
      theme,
      timeZone: "utc",
    });
    data.cacheFieldDisplayNames(shown);
    return shown;
  }

  async marks(annotation) {
    const support = this.source.annotations;
    const prepared = support.prepareAnnotation(structuredClone(annotation));
    const frames = await this.query([prepared.target], 1000);
    return (await lastValueFrom(support.processEvents(prepared, frames))) ?? [];
  }
}
