// Tells the server the browser's time zone. A page that was drawn in another zone is loaded again,
// so that a time typed into it is read in the zone that it names.

{
  const stored = () => document.cookie.match(/(?:^|; )time_zone=([^;]*)/)?.[1] ?? "UTC";
  const drawnIn = stored();
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  document.cookie = `time_zone=${zone}; path=/; max-age=31536000; samesite=lax`;
  if (stored() !== drawnIn) location.reload();
}
