// A stand-in for Grafana's server: it turns the data source's requests into Prometheus's.
const { from } = require("rxjs");

// What the provisioned data source says of the scrape interval.
export const SCRAPE_SECONDS = 15;

async function ask(prometheus, path, fields) {
  const url = `${prometheus}/api/v1/${path}`;
  const form = new URLSearchParams(fields);
  const reply = await (path.startsWith("query")
    ? fetch(url, { method: "POST", body: form })
    : fetch(`${url}?${form}`));
  return reply.json();
}

function frame(query, step, resultType, { metric, value, values = [value] }) {
  const numbers = values.map(([, text]) => Number(text));
  const legend = query.legendFormat?.replace(/\{\{(\w+)\}\}/g, (_, label) => metric[label] ?? "");
  return {
    schema: {
      refId: query.refId,
      meta: { type: "timeseries-multi", custom: { resultType } },
      fields: [
        { name: "Time", type: "time", config: { interval: step * 1000 } },
        { name: "Value", type: "number", labels: metric, config: { displayNameFromDS: legend } },
      ],
    },
    data: { values: [values.map(([time]) => time * 1000), numbers] },
  };
}

async function answer(prometheus, query, start, end) {
  const step = Math.max(SCRAPE_SECONDS, Math.round(query.intervalMs / 1000));
  const seconds = {
    interval: step,
    range: Math.round(end - start),
    rate_interval: Math.max(step + SCRAPE_SECONDS, 4 * SCRAPE_SECONDS),
  };
  const text = query.expr.replace(/\$__(interval|range|rate_interval)\b/g, (_, name) => `${seconds[name]}s`);
  const aligned = (time) => Math.floor(time / step) * step;
  const reply = await (query.instant
    ? ask(prometheus, "query", { query: text, time: end })
    : ask(prometheus, "query_range", { query: text, start: aligned(start), end: aligned(end), step }));
  if (reply.error) return { error: reply.error, status: 400 };
  const frames = reply.data.result.map((row) => frame(query, step, reply.data.resultType, row));
  return { frames: frames.length ? frames : [{ schema: { refId: query.refId, fields: [] } }] };
}

export function backend(prometheus) {
  async function respond({ url, data, params }) {
    const [, resource, search] = url.match(/resources\/api\/v1\/([^?]*)\??(.*)/) ?? [];
    if (resource) {
      const fields = { ...Object.fromEntries(new URLSearchParams(search)), ...params, ...data };
      return ask(prometheus, resource, fields);
    }
    const results = {};
    for (const query of data.queries) {
      results[query.refId] = await answer(prometheus, query, data.from / 1000, data.to / 1000);
    }
    return { results };
  }
  return { fetch: (request) => from(respond(request).then((data) => ({ status: 200, data }))) };
}
