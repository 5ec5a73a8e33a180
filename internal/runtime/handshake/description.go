package handshake

// Description is the JSON that a plugin prints when [EnvDescribe] is set.
// Fields may be added but never changed.
type Description struct {
	// Format is always 1. Its key also distinguishes a description from other JSON that a program prints.
	Format    int        `json:"goplugin"`
	Name      string     `json:"name"`
	Version   string     `json:"version,omitempty"`
	Features  []string   `json:"features,omitempty"`
	Protocols []Protocol `json:"protocols"`
	// Requires lists the host services without which the plugin does not start.
	Requires []string `json:"requires,omitempty"`
}

// Protocol is one version of one family, with the services bound to it.
type Protocol struct {
	Family      string   `json:"family,omitempty"`
	Version     int      `json:"version"`
	CookieKey   string   `json:"cookie_key,omitempty"`
	CookieValue string   `json:"cookie_value,omitempty"`
	Preset      string   `json:"preset,omitempty"`
	Services    []string `json:"services,omitempty"`
}
