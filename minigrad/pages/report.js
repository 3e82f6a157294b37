const report = JSON.parse(document.getElementById("data").textContent);

const SILENCE_SECONDS = 5; // a process that lives writes the page every second

const written = new Date(1000 * report.time);
const isSilent = report.running && Date.now() - written > 1000 * SILENCE_SECONDS;
const silence = ": no longer running. The process was killed or suspended, or cannot write this file";

document.title = document.querySelector("h1").textContent = report.title;
Object.assign(document.getElementById("status"), {
  textContent: report.status + (isSilent ? silence : report.running ? ": running" : ""),
  className: isSilent || report.failed ? "fault" : "",
});
document.getElementById("time").textContent = `${report.running ? "Last heard from" : "Ended"} ${written.toLocaleString()}`;
document.getElementById("summary").textContent = report.summary;
document.getElementById("summary").parentNode.hidden = !report.summary;
Object.assign(document.querySelector("progress"), { max: report.epochs, value: report.done });

for (const { title, series } of report.charts) {
  chart(document.getElementById("charts"), { title, xLabel: "epoch", integerX: true, mayBeLog: true })(series);
}

// A page that is opened from a file cannot fetch, but it can load itself again. Once the run has ended, it does so
// only when the reader comes back to it, since another run may have taken the file.
const reload = () => location.reload();
if (report.running) setTimeout(reload, isSilent ? 5000 : 1000);
else window.onblur = () => (window.onfocus = reload);
