<View style="display: flex; gap: 1em">
  <!-- {{ made_by }} -->
  <View style="flex: 3; min-width: 0">
    <Header value="Tick every activity that happens in this video, and no other." size="5"/>
    <Video name="video" value="$video" frameRate="$frame_rate" muted="true" height="400"/>
    <Text name="predicted" value="$predicted"/>
  </View>
  <View style="flex: 2; max-height: 75vh; overflow-y: auto">
    <Choices name="activities" toName="video" choice="multiple">
{% for name in classes %}
      <Choice alias="{{ name }}" value="{{ name }}{% if name | words != name %} ({{ name | words }}){% endif %}"/>
{% endfor %}
    </Choices>
  </View>
</View>
