// Decisions are kept in the browser as they are made, so closing the page loses none.
const key = `twinset-${document.currentScript.nonce}`;
const choices = [...document.querySelectorAll(".choice")];
const decided = () => choices.map((choice) => [choice.dataset.pair, choice.querySelector(":checked")?.value]).filter(([, label]) => label);

function remember() {
  document.querySelector("#count").textContent = `${decided().length} decided`;
  localStorage.setItem(key, JSON.stringify(decided()));
}

document.addEventListener("change", remember);
for (const button of document.querySelectorAll(".all")) {
  button.addEventListener("click", () => {
    button.parentElement.querySelectorAll('[value="1"]').forEach((input) => (input.checked = true));
    remember();
  });
}
document.querySelector("#save").addEventListener("click", () => {
  const lines = ["item1,item2,label", ...decided().map((cells) => cells.join(",")), ""];
  const link = document.createElement("a");
  // The mark tells every reader that this is UTF-8.
  link.href = URL.createObjectURL(new Blob(["\ufeff", lines.join("\n")], { type: "text/csv" }));
  link.download = "decisions.csv";
  link.click();
});

const earlier = new Map(JSON.parse(localStorage.getItem(key)) ?? []);
for (const choice of choices) {
  choice.querySelectorAll("input").forEach((input) => (input.checked = input.value === earlier.get(choice.dataset.pair)));
}
remember();
