const motion = element("motion"), question = element("question");

if (motion) {
  question.value = drafts.read("council") ?? "";
  question.oninput = () => drafts.write("council", question.value);
  addEventListener("pageshow", () => (element("go").disabled = false));
  motion.onsubmit = async (event) => {
    event.preventDefault();
    element("go").disabled = true;
    try {
      const reply = await post("/v1/councils", { question: question.value, rounds: element("rounds").valueAsNumber });
      const { council } = await reply.json();
      drafts.write("council", "");
      location.assign(`/council/${council.id}`);
    } catch (error) {
      complain(error.message);
      element("go").disabled = false;
    }
  };
}
