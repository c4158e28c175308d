// The front end of microphone.py: a record button with a level meter, an upload button and a progress bar.

const CHUNK_BYTES = 1 << 20; // Jupyter drops the connection on a message over 10 MiB
const MAX_FILE_BYTES = 200e6;
const MAX_RECORDING_SECONDS = 20;
const AUDIO_CONSTRAINTS = { noiseSuppression: false, autoGainControl: false, echoCancellation: false };
const CAPTURE_WORKLET = `registerProcessor("capture", class extends AudioWorkletProcessor {
  process([channels]) { if (channels.length) this.port.postMessage(channels[0].slice()); return true; }
})`;
const ERROR_MESSAGES = {
  NotAllowedError: "The browser may not use the microphone. Allow it in the address bar",
  NotFoundError: "No microphone was found. Connect one",
  NotReadableError: "The microphone cannot be opened. Close other programs that use it",
};

// Calls `onSamples` with each block of samples. Returns the sample rate, and a function that closes the microphone.
async function openMicrophone(onSamples) {
  const context = new AudioContext();
  let stream;
  const close = () => {
    stream?.getTracks().forEach((track) => track.stop());
    context.close();
  };
  try {
    await context.audioWorklet.addModule(`data:text/javascript,${encodeURIComponent(CAPTURE_WORKLET)}`);
    const captureNode = new AudioWorkletNode(context, "capture", { channelCount: 1, channelCountMode: "explicit" });
    captureNode.port.onmessage = (event) => onSamples(event.data);
    stream = await navigator.mediaDevices.getUserMedia({ audio: AUDIO_CONSTRAINTS });
    context.createMediaStreamSource(stream).connect(captureNode).connect(context.destination);
  } catch (error) {
    close();
    throw error;
  }
  return { rate: context.sampleRate, close };
}

function render({ model, el }) {
  el.classList.add("speakerlab-microphone");
  el.innerHTML = `
    <button class="jupyter-button widget-button mod-primary">Record</button>
    <meter aria-label="level" min="-60" max="0" low="-40" high="-1" optimum="-15" value="-60"></meter>
    <button class="jupyter-button widget-upload"></button>
    <input type="file" hidden>
    <progress hidden></progress>
    <span role="status"></span>`;
  const [recordButton, levelMeter, uploadButton, fileInput, progressBar, statusLabel] = el.children;
  fileInput.multiple = model.get("multiple");
  uploadButton.textContent = fileInput.multiple ? "Upload recordings" : "Upload a recording";
  let stopRecording = null;

  // While the widget is busy, the style sheet hides the result for the previous audio.
  function setStatus(text, isBusy = true) {
    statusLabel.textContent = text;
    el.classList.toggle("speakerlab-busy", isBusy);
    progressBar.hidden = !isBusy || Boolean(stopRecording);
    recordButton.disabled = isBusy && !stopRecording;
    uploadButton.disabled = isBusy;
  }

  // In a header, `number` is the position of the file, from 1, among the `count` files of one upload.
  function sendError(error, header = { number: 1, count: 1 }) {
    setStatus("");
    model.send({ ...header, error, last_chunk: true });
  }

  function sendBytes(bytes, header) {
    setStatus("Waiting for the kernel…");
    for (let offset = 0; offset === 0 || offset < bytes.byteLength; offset += CHUNK_BYTES) {
      const chunk = bytes.slice(offset, offset + CHUNK_BYTES);
      model.send({ ...header, offset, last_chunk: offset + CHUNK_BYTES >= bytes.byteLength }, undefined, [chunk]);
    }
  }

  async function startRecording() {
    if (!navigator.mediaDevices) {
      return sendError("The browser gives a microphone only to a page on localhost or https. Upload a recording instead.");
    }
    const blocks = [];
    let microphone, level = 0, peak = 0, seconds = 0;
    setStatus("Opening the microphone…");
    try {
      microphone = await openMicrophone((block) => {
        if (!stopRecording) return;
        blocks.push(block);
        seconds += block.length / microphone.rate;
        level = Math.max(0.99 * level, ...block.map(Math.abs));
        peak = Math.max(peak, level);
        levelMeter.value = 20 * Math.log10(level + 1e-6);
        const isSilent = seconds > 2 && peak < 0.003;
        const text = peak > 0.99 ? "Too loud: move back." : isSilent ? "No sound is detected." : "Speak now, then press Stop.";
        if (text !== statusLabel.textContent) statusLabel.textContent = text;
        if (seconds >= MAX_RECORDING_SECONDS) stopRecording();
      });
    } catch (error) {
      const message = ERROR_MESSAGES[error.name] ?? `The microphone failed (${error.message}). Try again`;
      return sendError(`${message}, or upload a recording.`);
    }
    stopRecording = async (shouldSend = true) => {
      stopRecording = null;
      microphone.close();
      recordButton.textContent = "Record";
      levelMeter.value = levelMeter.min;
      const header = { name: "the recording", rate: microphone.rate, number: 1, count: 1 };
      if (shouldSend) sendBytes(await new Blob(blocks).arrayBuffer(), header);
    };
    recordButton.textContent = "Stop";
    setStatus("");
  }

  async function uploadFiles() {
    const files = [...fileInput.files].sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
    for (const [index, file] of files.entries()) {
      const header = { name: file.name, number: index + 1, count: files.length };
      try {
        if (file.size > MAX_FILE_BYTES) throw new Error(`it is over ${MAX_FILE_BYTES / 1e6} MB`);
        setStatus(`Reading ${file.name}…`);
        sendBytes(await file.arrayBuffer(), header);
      } catch (error) {
        sendError(`${file.name} was not sent: ${error.message}.`, header);
      }
    }
    fileInput.value = ""; // so that choosing the same file again fires a change event
  }

  recordButton.onclick = () => (stopRecording ? stopRecording() : startRecording());
  uploadButton.onclick = () => fileInput.click();
  fileInput.onchange = uploadFiles;
  model.on("msg:custom", ({ status }) => stopRecording || setStatus(status, Boolean(status)));
  return () => stopRecording?.(false);
}

export default { render };
