const emptyMeter = element("meter").innerHTML;

element("motion")?.addEventListener("submit", (event) => {
  event.preventDefault();
  if (!running) paint({ meter: emptyMeter, transcript: "" });
  runOrStop("/council/run", { question: element("question").value, rounds: element("rounds").valueAsNumber });
});
