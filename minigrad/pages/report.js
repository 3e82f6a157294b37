const report = JSON.parse(document.getElementById("data").textContent);

document.title = document.querySelector("h1").textContent = report.title;
document.getElementById("status").textContent = report.status;
document.getElementById("summary").textContent = report.summary;
Object.assign(document.querySelector("progress"), { max: report.epochs, value: report.done });

for (const { title, series } of report.charts) {
  chart(document.getElementById("charts"), { title, xLabel: "epoch", integerX: true })(series);
}

// A page that is opened from a file cannot fetch, but it can load itself again.
if (report.running) setTimeout(() => location.reload(), 1000);
