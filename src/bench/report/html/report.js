// Draws each .chart from the JSON inside it, which charts.cpp writes.
// A figure is [value, low, high] in SI units, or null.
"use strict";

// Okabe and Ito's colours, which stay apart for colour-blind readers.
const BLUES = matchMedia("(prefers-color-scheme: dark)").matches ? ["#56b4e9", "#0072b2"] : ["#0072b2", "#56b4e9"];
const COLOURS = [BLUES[0], "#d55e00", "#009e73", "#cc79a7", "#e69f00", BLUES[1], "#8c6d31", "#7f7f7f"];
const SYMBOLS = { sustained: "circle", interleaved: "diamond", "from idle": "square" };
const MOST_NAMED = 40;
const REASONS = [
  "idle", "application clocks", "power cap", "hardware slowdown", "sync boost",
  "software thermal", "hardware thermal", "power brake", "display",
];

const theme = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();
const colour = (index) => COLOURS[index % COLOURS.length];
const distinct = (values) => [...new Set(values)];

// Plotly reads some HTML, and %{...}, in its labels.
const plain = (text) => text.replace(/[&<>%]/g, (c) => `&#${c.charCodeAt(0)};`);

// Its keys go first, and then its middle, since names tend to differ at their ends.
function shortened(name, most) {
  const text = name.length > most ? name.replace(/(^|,)\w+=/g, "$1") : name;
  const letters = [...text];
  if (letters.length <= most) return plain(text);
  return plain([...letters.slice(0, most / 2 - 1), "…", ...letters.slice(-most / 2)].join(""));
}

function axis(title, more = {}) {
  return {
    title: { text: title, standoff: 8 }, gridcolor: theme("--rule"), zeroline: false,
    automargin: true, exponentformat: "SI", ...more,
  };
}

// Labels that outgrow a margin make Plotly draw every point again, so the margins start large enough
// for the usual ones.
const MARGIN = { l: 70, r: 20, t: 20, b: 55 };

function plot(element, traces, layout) {
  return Plotly.react(element, traces, {
    margin: MARGIN, paper_bgcolor: "transparent", plot_bgcolor: "transparent",
    font: { family: "system-ui, sans-serif", size: 12, color: theme("--ink") },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" }, hovermode: "closest", ...layout,
  }, { responsive: true, displayModeBar: false });
}

// Bars are drawn as one line, since a thousand of plotly's own take it a second.
function barsOf(ends, more = {}) {
  const along = (dimension) => ends.flatMap((bar) => [...bar[dimension], null]);
  const line = { color: theme("--faint"), width: ends.length > MOST_NAMED ? 0.3 : 1 };
  return { x: along("x"), y: along("y"), mode: "lines", line, showlegend: false, hoverinfo: "skip", ...more };
}

const spansWidely = (values) => Math.max(...values) > 20 * Math.min(...values);

function rateOf(points) {
  const scaled = (unit, of) => {
    const most = Math.max(...points.map((p) => of(p)[0]));
    const step = Math.min(4, Math.max(0, Math.floor(Math.log10(most) / 3)));
    return { title: ["", "k", "M", "G", "T"][step] + unit, of: (p) => of(p).map((x) => x / 1000 ** step) };
  };
  if (points.every((p) => p.flops)) return scaled("FLOPS", (p) => p.flops);
  if (points.every((p) => p.bytes)) return scaled("B/s", (p) => p.bytes);
  return { title: "calls a second", of: ({ time }) => [1 / time[0], 1 / time[2], 1 / time[1]] };
}

const rateBars = (points, rate, x) => barsOf(points.map((p) => ({ x: [x(p), x(p)], y: rate.of(p).slice(1) })));

// Colours stand for cases, and shapes for regimes.
function legendOf(regimes) {
  return regimes.length === 1 ? [] : regimes.map((name) => ({
    x: [null], y: [null], name, mode: "markers",
    marker: { color: theme("--faint"), size: 9, symbol: SYMBOLS[name] },
  }));
}

function throughput(element, points) {
  const rate = rateOf(points);
  const names = distinct(points.map((p) => p.name));
  const regimes = distinct(points.map((p) => p.regime));
  const named = names.length <= COLOURS.length;
  const series = named ? names.map((name) => points.filter((p) => p.name === name).reverse()) : [points];
  const mhz = (p) => p.clock[0] / 1e6;
  const traces = series.map((some, i) => ({
    x: some.map(mhz), y: some.map((p) => rate.of(p)[0]),
    name: shortened(some[0].name, 32), showlegend: named, mode: "markers",
    marker: { color: colour(i), size: named ? 11 : 6, symbol: some.map((p) => SYMBOLS[p.regime]) },
    text: some.map((p) => `${plain(p.name)}, ${p.regime}`),
    hovertemplate: `%{text}<br>%{y:.4g} ${rate.title} at %{x:.0f} MHz<extra></extra>`,
  }));
  if (named) traces.unshift(rateBars(points, rate, mhz));
  traces.push(...legendOf(regimes));
  const clocks = points.map((p) => p.clock[0]);
  const ends = [Math.min(...clocks) * 0.97, Math.max(...clocks) * 1.03];
  const perCycle = rate.of(points[0])[0] / clocks[0];
  traces.push({
    x: ends.map((hz) => hz / 1e6), y: ends.map((hz) => hz * perCycle), mode: "lines",
    line: { color: theme("--faint"), dash: "dot", width: 1 }, showlegend: false, hoverinfo: "skip",
  });
  const type = spansWidely(points.map((p) => rate.of(p)[0])) ? "log" : "linear";
  return plot(element, traces, {
    height: 380, xaxis: axis("counted clock, MHz"), yaxis: axis(rate.title, { type }),
  });
}

function speedByWindow(element, points) {
  const rate = rateOf(points);
  const rest = (p) => p.name.split(",").filter((term) => !term.startsWith("window=")).join(",");
  const traces = distinct(points.map(rest)).map((name, i) => {
    const some = points.filter((p) => rest(p) === name).sort((a, b) => a.window - b.window);
    return {
      x: some.map((p) => p.window), y: some.map((p) => rate.of(p)[0]), name: shortened(name, 32),
      mode: "lines+markers", marker: { color: colour(i), size: 8 }, showlegend: name !== "",
      hovertemplate: `%{y:.4g} ${rate.title} over %{x:.3s}s<extra></extra>`,
    };
  });
  return plot(element, [rateBars(points, rate, (p) => p.window), ...traces], {
    height: 320, yaxis: axis(rate.title),
    xaxis: axis("window after idling", { type: "log", ticksuffix: "s", dtick: 1 }),
  });
}

// A point's size is a list of [key, value]. The key with the most values runs along the axis, and the
// others go into the names of the lines.
function drawSizes(element, points, figure) {
  const counts = points[0].size.map((_, i) => distinct(points.map((p) => p.size[i][1])).length);
  const along = counts.indexOf(Math.max(...counts));
  const numeric = points.every((p) => Number.isFinite(Number(p.size[along][1])));
  const x = (p) => (numeric ? Number(p.size[along][1]) : plain(p.size[along][1]));
  const lineOf = (p) => [p.name, ...p.size.filter((_, i) => i !== along && counts[i] > 1).map((term) => term.join("="))]
    .filter(Boolean).join(", ");
  const traces = distinct(points.map(lineOf)).map((name, i) => {
    const some = points.filter((p) => lineOf(p) === name);
    if (numeric) some.sort((a, b) => x(a) - x(b));
    return {
      x: some.map(x), y: some.map((p) => figure.of(p)[0]), name: shortened(name, 32), showlegend: name !== "",
      mode: "lines+markers", marker: { color: colour(i), size: 8 },
      hovertemplate: `%{y:.4g} ${figure.unit} at %{x}<extra>%{fullData.name}</extra>`,
    };
  });
  const sizes = distinct(points.map(x));
  const logarithmic = numeric && Math.min(...sizes) > 0 && spansWidely(sizes);
  const ticks = numeric && sizes.length <= 12 ? { tickvals: sizes, ticktext: sizes.map(String) } : {};
  const wide = figure.logarithmic && spansWidely(points.map((p) => figure.of(p)[0]));
  return plot(element, [rateBars(points, figure, x), ...traces], {
    height: 380, yaxis: axis(figure.title, wide ? { type: "log", minorloglabels: "complete" } : { rangemode: "tozero" }),
    xaxis: axis(plain(points[0].size[along][0]), { type: logarithmic ? "log" : numeric ? "linear" : "category", ...ticks }),
  });
}

function addChoice(element, label, titles, draw) {
  if (titles.length > 1) {
    const choice = document.createElement("select");
    choice.setAttribute("aria-label", label);
    choice.append(...titles.map((title) => new Option(title)));
    choice.addEventListener("change", () => draw(choice.selectedIndex));
    element.before(choice);
  }
  return draw(0);
}

function speedBySize(element, points) {
  const least = Math.min(...points.map((p) => p.time[0]));
  const [scale, unit] = TIME.units.find(([size]) => least >= size) ?? TIME.units.at(-1);
  const time = { label: "Time", title: TIME.title + unit, unit, logarithmic: true, of: (p) => p.time.map((s) => s / scale) };
  const rate = rateOf(points);
  const hasRate = points.every((p) => p.flops) || points.every((p) => p.bytes);
  const figures = hasRate ? [{ ...rate, label: "Throughput", unit: rate.title }, time] : [time];
  return addChoice(element, "Figure", figures.map((f) => f.label), (i) => drawSizes(element, points, figures[i]));
}

// The least and the most of a figure. An interval that is far wider than its value runs off the chart.
function extentOf(points, key) {
  const ends = points.flatMap(({ [key]: [value, low, high] }) => [Math.max(low, value / 2), Math.min(high, value * 2)]);
  return [Math.min(...ends), Math.max(...ends)];
}

// A panel for each figure, with a line for each case: side by side where there is room. All span the
// same ratio, so that a gap of 0.1% in one does not look like a gap of 10% in the next.
function figures(element, points, panels) {
  const names = distinct(points.map((p) => p.name));
  const places = new Map(names.map((name, i) => [name, i]));
  const regimes = distinct(points.map((p) => p.regime));
  const named = names.length <= MOST_NAMED;
  const lineOf = (p) => places.get(p.name) + 0.3 * (regimes.indexOf(p.regime) - (regimes.length - 1) / 2);
  const stacked = element.clientWidth < 700;
  const panelHeight = named ? 60 + 26 * names.length : 420;
  const layout = {
    height: 50 + panelHeight * (stacked ? panels.length : 1),
    grid: stacked
      ? { rows: panels.length, columns: 1, pattern: "independent", ygap: 70 / panelHeight }
      : { rows: 1, columns: panels.length, pattern: "independent", xgap: 0.08 },
  };
  const extents = panels.map(({ key }) => extentOf(points, key));
  const reach = Math.max(1.01, ...extents.map(([least, most]) => most / least)) ** 0.56;
  const traces = panels.flatMap(({ key, title, units }, panel) => {
    const n = panel === 0 ? "" : panel + 1;
    const middle = Math.sqrt(extents[panel][0] * extents[panel][1]);
    const [unit, unitName] = units.find(([size]) => middle >= size) ?? units.at(-1);
    const range = [middle / unit / reach, middle / unit * reach];
    const scale = reach > 1.5 ? { type: "log", range: range.map(Math.log10), minorloglabels: "complete" } : { range };
    layout[`xaxis${n}`] = axis(title + unitName, { nticks: 5, ...scale });
    layout[`yaxis${n}`] = axis(named || panel > 0 ? "" : "case number", {
      range: [names.length - 0.5, -0.5], showticklabels: stacked || panel === 0,
      ...(named && {
        tickvals: [...places.values()], ticktext: names.map((name) => shortened(name, stacked ? 18 : 32)),
      }),
    });
    const axes = { xaxis: `x${n}`, yaxis: `y${n}` };
    const bars = points.map((p) => ({ x: p[key].slice(1).map((x) => x / unit), y: [lineOf(p), lineOf(p)] }));
    return [barsOf(bars, axes), {
      ...axes, x: points.map((p) => p[key][0] / unit), y: points.map(lineOf), showlegend: false, mode: "markers",
      marker: {
        color: names.length > COLOURS.length ? colour(0) : points.map((p) => colour(places.get(p.name))),
        size: named ? 8 : 3, symbol: points.map((p) => SYMBOLS[p.regime]),
      },
      text: points.map((p) => plain(p.name)), hovertemplate: "%{text}<br>%{x:.5g}<extra></extra>",
    }];
  });
  return plot(element, [...traces, ...legendOf(regimes)], layout);
}

// A window is [time, case or null, measured, clock, time a call], and a sample of NVML's is
// [time, clock, power, event reasons].
function drawRun(element, { cases, windows, samples, gpu, power_limit: limit }) {
  const height = (w) => (gpu ? w[3] / 1e6 : w[4]);
  const traces = [...cases.keys(), null].flatMap((index) => [1, 0].map((measured) => {
    const some = windows.filter((w) => w[1] === index && w[2] === measured);
    return {
      x: some.map((w) => w[0]), y: some.map(height), mode: "markers", legendgroup: `case ${index}`,
      name: index === null ? "hot GEMM" : shortened(cases[index], 32), showlegend: measured === 1,
      marker: { size: 4, color: index === null ? theme("--faint") : colour(index), opacity: measured ? 1 : 0.35 },
    };
  }));
  const times = samples.map((s) => s[0]);
  const line = (name, y, yaxis, style) => ({
    x: times, y, yaxis, name, mode: "lines", line: { color: theme("--ink"), width: 1, ...style },
  });
  const reasons = REASONS.map((name, bit) => ({ name, x: samples.filter((s) => s[3] & (1 << bit)).map((s) => s[0]) }))
    .filter(({ x }) => x.length > 0);
  const top = gpu ? axis("clock, MHz") : axis("time a call", { type: "log", ticksuffix: "s" });
  const margin = { ...MARGIN, t: 60, l: reasons.length > 0 ? 85 : MARGIN.l };
  const layout = { height: 380, margin, xaxis: axis("seconds"), yaxis: top };
  if (samples.length > 0) {
    const hasPower = samples.some((s) => s[2] !== null);
    traces.push(line("NVML's clock", samples.map((s) => s[1] && s[1] / 1e6), "y", { shape: "hv" }));
    traces.push({ ...line("power", samples.map((s) => s[2]), "y2"), showlegend: false });
    if (limit) traces.push(line("power limit", times.map(() => limit), "y2", { dash: "dot", color: COLOURS[1] }));
    for (const { name, x } of reasons) {
      const marker = { symbol: "line-ns-open", size: 8, color: theme("--faint") };
      traces.push({ x, y: x.map(() => name), yaxis: "y3", name, mode: "markers", marker, showlegend: false });
    }
    Object.assign(layout, {
      height: 600, xaxis: axis("seconds", { anchor: reasons.length > 0 ? "y3" : "y2" }),
      yaxis: { ...top, domain: [0.48, 1] },
      yaxis2: axis(hasPower ? "power, W" : "power unknown", {
        domain: [0.18, 0.43], rangemode: "tozero", showticklabels: hasPower,
      }),
      yaxis3: axis("", { domain: [0, 0.13], type: "category", showgrid: false }),
    });
  }
  return plot(element, traces, layout);
}

function timeline(element, runs) {
  return addChoice(element, "Group", runs.map((run) => run.title), (i) => drawRun(element, runs[i]));
}

const TIME = { key: "time", title: "time a call, ", units: [[1, "s"], [1e-3, "ms"], [1e-6, "µs"], [1e-9, "ns"]] };
const CYCLES = { key: "cycles", title: "cycles a call", units: [[1e6, ", millions"], [1e3, ", thousands"], [1, ""]] };
const CLOCK = { key: "clock", title: "clock, ", units: [[1e6, "MHz"]] };
const KINDS = {
  throughput,
  timeline,
  window: speedByWindow,
  size: speedBySize,
  times: (element, points) => figures(element, points, [TIME]),
  figures: (element, points) => figures(element, points, [TIME, CYCLES, CLOCK]),
};

Promise.all([...document.querySelectorAll(".chart")].map((chart) => {
  const { kind, data } = JSON.parse(chart.firstElementChild.textContent);
  return KINDS[kind](chart.appendChild(document.createElement("div")), data);
})).then(() => document.body.classList.add("drawn"));
