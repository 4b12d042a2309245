const blocks = [...document.querySelectorAll("pre[data-ops]")];

function reveal(column) {
  const first = column.querySelector(".picked");
  if (first) column.scrollTop = first.offsetTop - column.clientHeight / 4;
}

function pick(block) {
  const ops = new Set(block.dataset.ops.split(" "));
  for (const other of blocks) {
    other.classList.toggle("picked", other.dataset.ops.split(" ").some((op) => ops.has(op)));
  }
  for (const column of document.querySelectorAll(".code")) {
    if (!column.contains(block)) reveal(column);
  }
}

for (const block of blocks) {
  block.addEventListener("click", () => pick(block));
  block.addEventListener("keydown", (event) => event.key === "Enter" && pick(block));
}

for (const toggle of document.querySelectorAll("header input")) {
  toggle.addEventListener("change", () => {
    const section = document.getElementById(toggle.value);
    section.hidden = !toggle.checked;
    reveal(section.querySelector(".code"));
  });
}
