"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const root = document.documentElement;
const airflow = window.frameElement ? window.parent : null;
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
const zoom = document.getElementById("zoom");
const score = document.getElementById("score");
const PALETTE = ["#3b82f6", "#f59e0b", "#a855f7", "#14b8a6", "#ec4899", "#84cc16"];

const colour = (name) => getComputedStyle(root).getPropertyValue(`--${name}`);
const bars = (label, values, fill) => ({ type: "bar", label, data: values, backgroundColor: fill, maxBarThickness: 40 });

function line(label, values, stroke, options = {}) {
  // A value with no neighbour has no line to show it.
  const isAlone = ({ dataIndex }) => values[dataIndex - 1] == null && values[dataIndex + 1] == null;
  const pointRadius = (point) => (isAlone(point) ? 2 : 0);
  const style = { borderColor: stroke, backgroundColor: stroke, borderWidth: 1.5, pointRadius };
  return { type: "line", label, data: values, ...style, ...options };
}

const limit = (label, values) =>
  line(label, values, colour("bad"), { borderDash: [4, 3], backgroundColor: "transparent", stack: label, order: -1 });

const versionMarks = {
  id: "versionMarks",
  afterDatasetsDraw({ ctx, chartArea }) {
    let previous = null;
    let freeFrom = 0;
    ctx.save();
    ctx.strokeStyle = ctx.fillStyle = colour("text");
    ctx.setLineDash([2, 3]);
    data.versions.forEach((version, index) => {
      if (version === null || version === previous) return;
      const x = chartArea.left + (chartArea.width * index) / data.hours.length;
      if (previous !== null) {
        ctx.beginPath();
        ctx.moveTo(x, chartArea.top - 12);
        ctx.lineTo(x, chartArea.bottom);
        ctx.stroke();
      }
      if (x >= freeFrom) {
        ctx.fillText(`v${version}`, x + 3, chartArea.top - 4);
        freeFrom = x + ctx.measureText(`v${version}`).width + 6;
      }
      previous = version;
    });
    ctx.restore();
  },
};

function draw(id, datasets, y, otherScales = {}) {
  const canvas = document.getElementById(id);
  if (!canvas) return;
  Chart.getChart(canvas)?.destroy();
  const title = ([{ label, dataIndex }]) =>
    data.versions[dataIndex] === null ? label : `${label}, version ${data.versions[dataIndex]}`;
  new Chart(canvas, {
    data: { labels: data.hours, datasets },
    plugins: [versionMarks],
    options: {
      animation: false,
      maintainAspectRatio: false,
      layout: { padding: { top: 16 } },
      interaction: { mode: "index", intersect: false },
      plugins: { legend: { position: "bottom", labels: { boxWidth: 12 } }, tooltip: { callbacks: { title } } },
      scales: {
        x: { stacked: true, offset: true, grid: { display: false }, ticks: { maxRotation: 0, autoSkipPadding: 24 } },
        y: { grid: { color: colour("line") }, ticks: { maxTicksLimit: 6 }, ...y },
        ...otherScales,
      },
    },
  });
}

function drawAll() {
  const isDark = airflow ? airflow.document.documentElement.classList.contains("dark") : systemIsDark.matches;
  root.classList.toggle("dark", isDark);
  Chart.defaults.color = colour("quiet");

  const fills = { wait: colour("idle"), look: PALETTE[3], vet: PALETTE[2], score: PALETTE[0], publish: PALETTE[5] };
  const steps = Object.entries(data.steps).map(([step, values]) => bars(step, values, fills[step] ?? PALETTE[1]));
  const budget = zoom.checked ? [] : [limit("budget", data.budget)];
  draw("runtime", [...steps, ...budget], { stacked: true, title: { display: true, text: "seconds" } });

  // Rejects have an axis of their own, as they are usually too few to see beside the rest.
  const ticks = { maxTicksLimit: 6, precision: 0, callback: Intl.NumberFormat("en", { notation: "compact" }).format };
  const rejected = line("rejected", data.rejected, colour("bad"), { yAxisID: "rejected", order: -1 });
  const red = { ...ticks, color: colour("bad") };
  const right = { position: "right", beginAtZero: true, grid: { display: false }, ticks: red };
  draw("rows", [bars("scored", data.scored, PALETTE[0]), rejected], { ticks }, { rejected: right });

  if (score) {
    const deciles = data.scores[score.selectedIndex][1];
    const band = (label, low, high, alpha) =>
      bars(label, deciles.map((each) => (each?.length ? [each[low], each[high]] : null)), PALETTE[0] + alpha);
    const median = line("median", deciles.map((each) => each?.[5] ?? null), colour("text"));
    const bands = [band("30-70%", 3, 7, "cc"), band("10-90%", 1, 9, "66"), band("least to greatest", 0, 10, "26")];
    draw("scores", [median, ...bands], { beginAtZero: false });
  }

  const moves = data.drift.map(([name, values], index) => line(name, values, PALETTE[index]));
  draw("drift", [...moves, limit("alert", data.hours.map(() => data.driftAlert))], { beginAtZero: true });
}

drawAll();
for (const control of [systemIsDark, zoom, score]) control?.addEventListener("change", drawAll);

if (airflow) {
  new MutationObserver(drawAll).observe(airflow.document.documentElement, { attributeFilter: ["class"] });
  // A plain link would open a second Airflow inside the tab, so it goes through Airflow's own router.
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[data-run]");
    if (!link || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    airflow.history.pushState(null, "", link.href);
    airflow.dispatchEvent(new PopStateEvent("popstate"));
  });
}
