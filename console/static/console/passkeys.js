// Creates or uses a passkey when its form is submitted, and sends the browser's answer with it.
const passkeyForm = document.querySelector("form[data-passkey]");

passkeyForm.addEventListener("submit", async (event) => {
  event.preventDefault();
  const options = JSON.parse(document.getElementById("passkey-options").textContent);
  try {
    const credential = await webauthnJSON[passkeyForm.dataset.passkey](options);
    passkeyForm.elements.credential.value = JSON.stringify(credential);
    passkeyForm.submit();
  } catch {
    document.getElementById("passkey-error").hidden = false;
  }
});
