const RANKED = 3;
const $ = (id) => document.getElementById(id);
const pickers = document.querySelectorAll("input[type=file]");
const ADVICE = {
  unfamiliar: "Try one leaf, close up, in daylight.",
  "partly unfamiliar": "Start again with one leaf in each photo, close up, or ask an adviser.",
  "photos disagree": "See the answer for each below, or ask an adviser.",
};
let plant = [];
let photos = [];

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function percent(share) {
  return share < 0.005 ? "under 1%" : `${Math.min(Math.round(100 * share), 99)}%`;
}

function showVerdict(verdict) {
  $("verdict").hidden = !verdict;
  if (!verdict) return;
  const count = photos.filter((photo) => !photo.error).length;
  const unfamiliar = verdict.doubt === "unfamiliar";
  const advice = ADVICE[verdict.doubt] ?? "Add a photo, or ask an adviser.";
  $("verdict").className = verdict.sure ? "sure" : "";
  $("answer").textContent = verdict.sure ? verdict.label : "Not sure";
  $("detail").textContent = verdict.sure
    ? `${percent(verdict.confidence)} sure, from ${count === 1 ? "one photo" : `${count} photos`}.`
    : `${verdict.why} ${advice}`;
  // For an unfamiliar photo the ranking is noise.
  const ranked = Object.entries(unfamiliar ? {} : verdict.probabilities).sort((a, b) => b[1] - a[1]);
  const rows = ranked.slice(0, RANKED).map(([name, share]) => {
    const bar = element("progress", { value: share, ariaHidden: "true" });
    return element("li", {}, element("span", {}, name), element("span", {}, percent(share)), bar);
  });
  $("ranking").replaceChildren(...rows);
}

function figure(photo) {
  if (photo.error) return element("figure", { className: "error" }, `${photo.file} was left out: ${photo.error}.`);
  const heat = $("heat").checked && photo.heat;
  const image = element("img", { src: heat || photo.picture, alt: heat ? "Where the model looked" : "Your photo" });
  const caption = photo.sure ? photo.label : photo.heat ? `Not sure, perhaps ${photo.label}` : "Not sure";
  return element("figure", {}, image, element("figcaption", {}, caption));
}

function showPhotos() {
  $("heat-switch").hidden = !photos.some((photo) => photo.heat);
  $("photos").replaceChildren(...photos.map(figure));
}

async function ask(path, options) {
  const reply = await fetch(path, options).catch(() => {
    throw new Error("The farm's computer does not answer. Check that it is on, and this phone on its network.");
  });
  if (!reply.ok) throw new Error(await reply.text());
  return reply.json();
}

async function diagnose(files) {
  const { most_photos, most_bytes } = await ask("about");
  if (files.length > most_photos) throw new Error(`Use at most ${most_photos} photos of one plant.`);
  if (files.reduce((bytes, file) => bytes + file.size, 0) > most_bytes) throw new Error("Those files are too large.");
  const body = new FormData();
  for (const file of files) body.append("photo", file);
  return ask("diagnose", { method: "POST", body });
}

async function picked({ target }) {
  if (!target.files.length) return;
  const files = [...($("same").checked ? plant : []), ...target.files];
  // The last plant's answer must never stand beside a new photo.
  photos = [];
  showVerdict(null);
  showPhotos();
  $("welcome").hidden = true;
  $("status").textContent = "Looking…";
  for (const picker of pickers) picker.disabled = true;
  try {
    const answer = await diagnose(files);
    photos = answer.photos;
    plant = files.filter((_, place) => !photos[place].error);
    showVerdict(answer.verdict);
    showPhotos();
    $("status").textContent = "";
    $("same").checked = false;
    $("same-plant").hidden = !plant.length;
    scrollTo(0, 0);
  } catch (error) {
    $("status").textContent = error.message;
  } finally {
    for (const picker of pickers) Object.assign(picker, { disabled: false, value: "" });
  }
}

for (const picker of pickers) picker.addEventListener("change", picked);
$("heat").addEventListener("change", showPhotos);
ask("about").then(
  ({ classes }) => $("classes").replaceChildren(...classes.map((name) => element("li", {}, name))),
  (error) => ($("status").textContent = error.message),
);
