// The form. A task's options are the inputs inside the elements that name it in `data-task`.

export const form = document.querySelector("#options");
const { task, model, masks } = form.elements;
let models = [];

// The list is left alone while it is the same, since a person may have it open.
export function offer({ models: loaded, standby_tasks }) {
  const standby = Object.entries(standby_tasks).map(([name, task]) => ({ name, task }));
  const listed = [...loaded, ...standby].map(({ name, task, masks }) => ({ name, task, masks }));
  if (JSON.stringify(listed) === JSON.stringify(models)) return false;
  models = listed;
  showOptions();
  return true;
}

export function showOptions() {
  const offered = (name) => models.filter((one) => one.task === name);
  for (const choice of task) choice.disabled = models.length > 0 && !offered(choice.value).length;
  if (models.length && !offered(task.value).length) task.value = models[0].task;
  const chosen = model.value;
  model.replaceChildren(...offered(task.value).map(({ name }) => new Option(name, name, false, name === chosen)));
  for (const field of form.querySelectorAll("[data-task]")) show(field, field.dataset.task.split(" ").includes(task.value));
  if (!models.find(({ name }) => name === model.value)?.masks) show(masks.parentElement, false);
}

function show(field, shown) {
  field.hidden = field.querySelector("input").disabled = !shown;
}

export function chosenOptions() {
  const query = { model: model.value };
  for (const input of form.querySelectorAll("[data-task] input:enabled")) {
    if (input.type !== "checkbox" || input.checked) query[input.id] = valueOf(input);
  }
  return { task: task.value, query };
}

function valueOf(input) {
  if (input.type !== "number") return input.value;
  return "percent" in input.dataset ? Number((input.valueAsNumber / 100).toPrecision(12)) : input.valueAsNumber;
}
